"""Each parser that we wrote: how to call it, the error that it may raise, and good inputs to start from."""

import asyncio
import json
from datetime import UTC, date

from airflow_file_events.model.errors import InvalidDefinition, StoreError
from airflow_file_events.model.files import Traits
from airflow_file_events.model.formats import cut_short
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.manifest import Manifest
from airflow_file_events.schedule.cron import Cron
from airflow_file_events.selection.checksums import BadContent, parse_sidecar
from airflow_file_events.selection.criteria import Criteria
from airflow_file_events.selection.manifests import parse_manifest
from airflow_file_events.selection.selection import Selection
from airflow_file_events.stores.azure import listing as azure
from airflow_file_events.stores.azure.notifications import parse_azure_message
from airflow_file_events.stores.bucket.notifications import UnreadableMessage
from airflow_file_events.stores.ftp import formats as ftp
from airflow_file_events.stores.gcs import client as google
from airflow_file_events.stores.gcs.feed import parse_gcs_message
from airflow_file_events.stores.gcs.objects import Listing
from airflow_file_events.stores.graph.client import Reply
from airflow_file_events.stores.graph.items import ItemPage
from airflow_file_events.stores.s3 import listing as s3
from airflow_file_events.stores.s3.notifications import parse_s3_message

MD5 = "0cc175b9c0f1b6a831c399e269772661"
S3_RECORD = {"eventName": "ObjectCreated:Put", "s3": {"bucket": {"name": "b"}, "object": {"key": "a+b%2B"}}}
S3_EVENT = json.dumps({"Records": [S3_RECORD]})
AZURE_EVENT = {
    "eventType": "Microsoft.Storage.BlobRenamed",
    "subject": "/blobServices/default/containers/c/blobs/in/a.csv",
    "data": {"api": "RenameFile", "sourceUrl": "https://a.example/c/in/a%20b.tmp"},
}
S3_LISTING = (
    '<?xml version="1.0" encoding="UTF-8"?><ListBucketResult xmlns="urn:s3"><EncodingType>url</EncodingType>'
    "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken><Contents><Key>a+b</Key>"
    '<LastModified>2027-01-04T10:00:00.000Z</LastModified><ETag>"e"</ETag><Size>12</Size></Contents>'
    "<CommonPrefixes><Prefix>in/</Prefix></CommonPrefixes></ListBucketResult>"
)
AZURE_LISTING = (
    '<EnumerationResults><Blobs><Blob><Name Encoded="true">a%20b</Name><Properties><Etag>0x1</Etag>'
    "<Last-Modified>Mon, 04 Jan 2027 10:00:00 GMT</Last-Modified><Content-Length>12</Content-Length>"
    "<BlobType>BlockBlob</BlobType></Properties><Metadata><hdi_isfolder>false</hdi_isfolder></Metadata></Blob>"
    "<BlobPrefix><Name>in/</Name></BlobPrefix></Blobs><NextMarker>m</NextMarker></EnumerationResults>"
)
GCS_OBJECT = {"name": "a", "size": "12", "generation": "7", "timeCreated": "2027-01-04T10:00:00.5Z"}
GRAPH_ITEM = {"id": "1", "name": "a", "size": 12, "file": {}, "lastModifiedDateTime": "2027-01-04T10:00:00Z"}


def as_bytes(text):
    return text.encode("utf-8", "surrogatepass")


def choosing(keyword):
    """The input is a pattern, a tab and a file's name."""

    def choose(text):
        pattern, _, name = text.partition("\t")
        criteria = Criteria.parse({"path": "/in", keyword: pattern, "ignore_case": len(text) % 2 == 0})
        selection, name = Selection(criteria, Traits(), "/in"), name[:1024]
        return (
            selection.fields(name) if selection.matches(f"/in/{name}") else selection.matcher.near_miss(name)
        )

    return choose


def manifest(**columns):
    return lambda text: parse_manifest(Manifest("*", **columns), text, "day/list", ["/in/"])


def gcs_listing(text):
    try:
        return google.decode(Listing, as_bytes(text)).batch()
    except Exception as error:
        raise google.translate(error, "in/") or error from None


def graph_listing(text):
    reply = Reply(200, {}, as_bytes(text), "in/")
    return reply.complaint, [item.entry() for item in reply.read(ItemPage).value]


def index_of(name):
    def check(text):
        data = text.encode("latin-1", "replace")
        return cut_short(name, len(data), lambda at, size: data[at : at + size])

    return check


PARSERS = {
    "globs": (
        choosing("include"),
        InvalidDefinition,
        ["**/a*[0-9]?.{csv,txt}, b*;*.x\tin/ab12.csv", "['a*b*c*.csv', '[!x]*']\taabbcc.csv.part"],
    ),
    "name patterns": (
        choosing("name_pattern"),
        InvalidDefinition,
        [
            "{vendor}/orders_{date:%Y%m%d}_{seq:d}.{csv,txt}\tacme/orders_20270104_7.csv",
            "**/{a}_{b}*{n:03d}_{at:%y%j-%H%M}_{m:%Y%b}.csv\tx/é_ß_007_27004-0930_2027Jan.csv",
        ],
    ),
    "addresses": (
        lambda text: parse_location(text).show("a"),
        InvalidDefinition,
        [
            "sftp://partner@/in/*.csv",
            "s3://b/in/",
            "abfss://c@a.dfs.core.windows.net/in",
            "file:///in",
            "~/in",
        ],
    ),
    "cron": (
        lambda text: Cron(text).first_day(date(2027, 1, 4)),
        InvalidDefinition,
        ["*/5 9-17 1,15 JAN-MAR *", "0 15 10 ? * FRI#3 2027-2030", "0 0 12 L-2W * ?", "@daily"],
    ),
    "lists of names": (
        manifest(),
        BadContent,
        [f"{MD5}  a.csv\n\\{MD5} *b\\n.csv\nMD5 (c.csv) = {MD5}\n", "# list\n./a.csv\r\n/in/day/b.csv\n"],
    ),
    "CSV manifests": (
        manifest(name="file", size="bytes", checksum="md5"),
        BadContent,
        [
            f'file,bytes,md5\n"a,b.csv","1,024",{MD5}\n',
            f"sep=;\r\nFile;Bytes;MD5\r\na.csv;12,00;md5:{MD5}\r\n",
        ],
    ),
    "JSON manifests": (
        manifest(name="url", size="meta.size", checksum="md5"),
        BadContent,
        [
            json.dumps(
                {"entries": [{"url": "a.csv", "meta": {"size": 12}, "md5": "DMF1ucDxtqgxw5niaXcmYQ=="}]}
            )
        ],
    ),
    "checksum files": (
        lambda text: parse_sidecar(text, "a.csv.md5", "a.csv"),
        BadContent,
        [f"{MD5}  a.csv\n", f"MD5 hash of a.csv:\r\n{' '.join(['0c'] * 16)}\r\nCertUtil: done\r\n"],
    ),
    "zip files": (index_of("a.zip"), (), ["PK\3\4PK\6\6PK\6\7" + "\0" * 16 + "PK\5\6" + "\0" * 18]),
    "Office files": (
        index_of("a.xls"),
        (),
        ["\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".ljust(30, "\0") + "\t\0" * 300],
    ),
    "S3 listings": (lambda text: asyncio.run(s3.parse_listing(as_bytes(text))), StoreError, [S3_LISTING]),
    "Azure listings": (
        lambda text: asyncio.run(azure.parse_listing(as_bytes(text))),
        StoreError,
        [AZURE_LISTING],
    ),
    "GCS listings": (
        gcs_listing,
        StoreError,
        [json.dumps({"kind": "storage#objects", "items": [GCS_OBJECT], "prefixes": ["in/"]})],
    ),
    "Graph listings": (
        graph_listing,
        StoreError,
        [json.dumps({"value": [GRAPH_ITEM], "@odata.nextLink": "n"})],
    ),
    "FTP lines": (
        lambda text: (ftp.parse_line(text[:8192]), ftp.parse_facts(text[:8192])),  # ftplib's longest line.
        (),
        [
            "-rw-r--r--    1 ftp      ftp          1024 Jan 04 10:00 a b.csv",
            "01-04-27  10:00AM                 1024 a.csv",
            "type=file;size=12;modify=20270104100000; a.csv",
        ],
    ),
    "FTP times": (lambda text: ftp.parse_time(text, UTC), StoreError, ["20270104100000.123"]),
    "S3 messages": (
        parse_s3_message,
        UnreadableMessage,
        [
            S3_EVENT,
            json.dumps({"TopicArn": "t", "Type": "Notification", "Message": S3_EVENT}),
            json.dumps({"detail-type": "Object Created", "detail": S3_RECORD["s3"]}),
        ],
    ),
    "Azure messages": (parse_azure_message, UnreadableMessage, [json.dumps([AZURE_EVENT]), "W10="]),
    "GCS messages": (
        parse_gcs_message,
        UnreadableMessage,
        [json.dumps({"eventType": "OBJECT_DELETE", "bucketId": "b", "objectId": "a.csv"})],
    ),
}
