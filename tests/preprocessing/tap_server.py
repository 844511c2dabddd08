"""A TAP service on loopback: UWS jobs that run their query on SQLite.

The ADQL that `fetch` writes is also plain SQL, so its joins and conditions are really executed.
"""

import io
import sqlite3
import threading
from contextlib import contextmanager
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import numpy as np
from astropy.table import Table

SESSION_ID = "5E5510N1D"
UNITS = {"ra": "deg", "dec": "deg", "parallax": "mas", "pmra": "mas.yr**-1", "pmdec": "mas.yr**-1"}
TYPES = {int: 'datatype="long"', float: 'datatype="double"', str: 'datatype="char" arraysize="*"'}

JOB = """<uws:job xmlns:uws="http://www.ivoa.net/xml/UWS/v1.0"
 xmlns:xlink="http://www.w3.org/1999/xlink" version="1.1">
<uws:jobId>{number}</uws:jobId><uws:phase>{phase}</uws:phase>{rest}</uws:job>"""


class Archive(HTTPServer):
    """`fault` is "unflagged" (overflow), "late error" or "truncated XML"; COUNT queries are exempt.

    `intercept(handler)` may answer a request itself and return True. `account` is a token, or a
    user name and password, that every request then needs.
    """

    def __init__(self, tables, limit, fault):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/tap"
        self.limit, self.fault = limit, fault
        self.jobs, self.requests, self.numbers = {}, [], count()
        self.intercept = lambda handler: False
        self.account = None
        self.executing_poll_count = 0  # polls of each job that answer EXECUTING
        self.result_url = self.url
        self.received_headers = []
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        for schema in {name.split(".")[0] for name in tables} | {"tap_upload"}:
            self.database.execute(f"ATTACH ':memory:' AS {schema}")
        for name, table in tables.items():
            self.store_table(name, table)

    @property
    def data_queries(self):
        return [request["QUERY"] for request in self.requests if "COUNT" not in request["QUERY"]]

    def store_table(self, name, table):
        names = list(table.keys())
        rows = zip(*(np.ma.asarray(table[column]).tolist() for column in names), strict=True)
        self.database.execute(f"DROP TABLE IF EXISTS {name}")
        self.database.execute(f"CREATE TABLE {name} ({', '.join(names)})")
        self.database.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(names))})", rows)

    def execute_query(self, parameters):
        cursor = self.database.execute(parameters["QUERY"])
        rows = cursor.fetchall()
        limit = min(int(parameters.get("MAXREC", 2)), self.limit)
        fault = None if "COUNT" in parameters["QUERY"] else self.fault
        fields = []
        for i, (name, *_) in enumerate(cursor.description):
            kind = next((type(row[i]) for row in rows if row[i] is not None), float)
            unit = f' unit="{UNITS[name]}"' if name in UNITS else ""
            # ESA's archive returns this name in upper case.
            name = name.upper() if name == "source_id" else name
            fields.append(f'<FIELD name="{name}" {TYPES[kind]}{unit}/>')
        cells = (("" if value is None else str(value) for value in row) for row in rows[:limit])
        body = "".join(f"<TR><TD>{'</TD><TD>'.join(row)}</TD></TR>" for row in cells)
        # A service reports an overflow or a late failure after the table.
        after = ""
        if len(rows) > limit and fault != "unflagged":
            after = '<INFO name="QUERY_STATUS" value="OVERFLOW"/>'
        if fault == "late error":
            after = '<INFO name="QUERY_STATUS" value="ERROR">disk full</INFO>'
        document = (
            '<VOTABLE version="1.4" xmlns="http://www.ivoa.net/xml/VOTable/v1.3">'
            '<RESOURCE type="results"><INFO name="QUERY_STATUS" value="OK"/>'
            f"<TABLE>{''.join(fields)}<DATA><TABLEDATA>{body}</TABLEDATA></DATA></TABLE>"
            f"{after}</RESOURCE></VOTABLE>"
        )
        return document[:-200] if fault == "truncated XML" else document


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, status, text="", location=None, headers=()):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if status >= 400 else "text/xml")
        for name, value in dict(headers).items():
            self.send_header(name, value)
        if location:
            self.send_header("Location", f"{self.server.url}/{location}")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    @property
    def parts(self):
        return urlsplit(self.path).path.split("/")[2:]

    def read_parameters(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        kind = self.headers["Content-Type"]
        if not kind.startswith("multipart"):
            return dict(parse_qsl(body.decode()))
        message = BytesParser().parsebytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
        return {
            part.get_param("name", header="content-disposition"): part.get_payload()
            for part in message.get_payload()
        }

    def reject_request(self):
        """Answer an intercepted or unauthenticated request, and return whether it was one."""
        archive = self.server
        archive.received_headers.append(dict(self.headers))
        if archive.intercept(self):
            return True
        is_token = isinstance(archive.account, str)
        header = self.headers["Authorization" if is_token else "Cookie"]
        expected = f"Token {archive.account}" if is_token else f"JSESSIONID={SESSION_ID}"
        if archive.account is None or self.path == "/login" or header == expected:
            return False
        self.send_reply(401, f"invalid credentials: {header}")
        return True

    def log_in(self, form):
        if (form["username"], form["password"]) == self.server.account:
            self.send_reply(200, headers={"Set-Cookie": f"JSESSIONID={SESSION_ID}; Path=/"})
        else:
            self.send_reply(401, f"invalid credentials: {form}")

    def do_GET(self):
        archive = self.server
        if self.reject_request():
            return
        match self.parts:
            case ["async", number] if archive.jobs[number].get("remaining_poll_count"):
                archive.jobs[number]["remaining_poll_count"] -= 1
                self.send_reply(200, JOB.format(number=number, phase="EXECUTING", rest=""))
            case ["async", number]:
                self.send_reply(200, JOB.format(number=number, **archive.jobs[number]))
            case ["async", number, "results", "result"]:
                self.send_reply(200, archive.jobs[number]["result"])
            case _:
                self.send_reply(404)

    def do_POST(self):
        archive, parameters = self.server, self.read_parameters()
        if self.reject_request():
            return
        match self.parts:
            case [] if self.path == "/login":
                self.log_in(parameters)
                return
            case ["async"] if parameters["LANG"] == "ADQL":
                number = str(next(archive.numbers))
                archive.requests.append(parameters)
                archive.jobs[number] = {"phase": "PENDING", "rest": "", "parameters": parameters}
            case ["async", number, "phase"] if parameters["PHASE"] == "RUN":
                self.run_job(number, archive.jobs[number])
            case _:
                self.send_reply(400)
                return
        self.send_reply(303, location=f"async/{number}")

    def run_job(self, number, job):
        archive, parameters = self.server, job["parameters"]
        job["remaining_poll_count"] = archive.executing_poll_count
        if "UPLOAD" in parameters:
            name, source = parameters["UPLOAD"].split(",param:")
            table = Table.read(io.BytesIO(parameters[source].encode()), format="votable")
            archive.store_table(f"tap_upload.{name}", table)
        try:
            job["result"] = archive.execute_query(parameters)
        except sqlite3.Error as error:
            message = f"<uws:message>{escape(str(error))}</uws:message>"
            job.update(phase="ERROR", rest=f"<uws:errorSummary>{message}</uws:errorSummary>")
        else:
            link = f"{archive.result_url}/async/{number}/results/result"
            result = f'<uws:result id="result" xlink:href="{link}"/>'
            job.update(phase="COMPLETED", rest=f"<uws:results>{result}</uws:results>")

    def do_DELETE(self):
        if self.reject_request():
            return
        del self.server.jobs[self.parts[1]]
        self.send_reply(303, location="async")


@contextmanager
def serve_tables(tables, limit=3_000_000, fault=None):
    """Serve `{"schema.table": columns}` on a free port."""
    with Archive(tables, limit, fault) as archive:
        thread = threading.Thread(target=archive.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield archive
        finally:
            archive.shutdown()
            thread.join()
            archive.database.close()
