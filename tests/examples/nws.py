"""A local stand-in for the National Weather Service's API, shaped by its OpenAPI description."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def alert(event, status="Actual", instruction=None):
    properties = {
        "event": event,
        "status": status,
        "severity": "Severe",
        "areaDesc": "Kern",
        "description": "Gusts to 70 mph.",
        "instruction": instruction,
    }
    return {"type": "Feature", "properties": properties}


ALERTS = {
    "CA": [alert("High Wind Warning", instruction="Stay indoors."), alert("Dust Advisory")],
    "MD": [alert("Test Message", status="Test")],
    "VT": [],
}
PERIODS = [
    {"name": "Tonight", "detailedForecast": "Clear, with a low around 41."},
    {"name": "Sunday", "detailedForecast": "Sunny, with a high near 60."},
]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.user_agents.append(self.headers["User-Agent"])
        area = self.path.removeprefix("/alerts/active/area/")
        if area in ALERTS:
            self.reply(200, {"type": "FeatureCollection", "features": ALERTS[area]})
        elif area == "TX":  # as a proxy in front of the API refuses
            self.send_error(403, "Access Denied")
        elif area == "NY":
            self.reply(500, {"title": "Unexpected Problem"})
        elif area == "NJ":
            self.reply(503, {})
        elif area == "OH":  # as a captive portal answers
            self.send_error(200, "Sign in")
        elif area == "FL":
            self.close_connection = True
        elif self.path == "/points/38.8894,-77.0352":
            forecast = f"http://{self.headers['Host']}/gridpoints/LWX/96,70/forecast"
            self.reply(200, {"properties": {"forecast": forecast}})
        elif self.path == "/points/36,-74":
            self.reply(200, {"properties": {"forecast": None}})
        elif self.path == "/gridpoints/LWX/96,70/forecast":
            self.reply(200, {"properties": {"periods": PERIODS}})
        elif (shortest := re.sub(r"\.0+\b", "", self.path)) != self.path:
            self.reply(301, {}, Location=shortest)
        else:
            detail = f"Unable to provide data for {self.path}"
            self.reply(404, {"title": "Data Unavailable", "status": 404, "detail": detail})

    def reply(self, status, body, **headers):
        self.send_response(status)
        self.send_header(
            "Content-Type", f"application/{'geo' if status == 200 else 'problem'}+json"
        )
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *details):
        pass


@contextlib.contextmanager
def weather_service():
    """Serve on loopback, at `.url`. `.user_agents` has that header of each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.user_agents = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
