"""Opaque bytes, three times the payload limit, reach their handler by way of a blob store."""

from pipeline import App, Payload
from pipeline.testing import Harness

app = App(blob_store="blobs")  # a folder, or a URL. The harness puts a temporary folder in its place


@app.job("measure")
def measure(scan: Payload) -> str:
    return f"{len(scan.data):,} bytes of {scan.encoding}"


if __name__ == "__main__":
    with Harness(app):
        result = measure.enqueue(Payload(bytes(3 * 2**20), "image/tiff")).result()
    print(result)
    assert result == "3,145,728 bytes of image/tiff"
