"""A health check, for an image with no curl. It prints why a probe fails, which `docker inspect` keeps."""

import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=4)
connection.request("GET", sys.argv[2])
response = connection.getresponse()
print(response.read(1000).decode(errors="replace"))
sys.exit(response.status != 200)
