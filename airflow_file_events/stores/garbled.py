"""What decoding a service's answer raises when it is not the JSON that we expect."""

import msgspec

# Before 0.23, msgspec lets a UnicodeDecodeError through.
GARBLED_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
