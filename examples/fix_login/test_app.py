import io
import json

from app import app


def post(path, **fields):
    body, statuses = json.dumps(fields).encode(), []
    environ = {"PATH_INFO": path, "CONTENT_LENGTH": len(body), "wsgi.input": io.BytesIO(body)}
    app(environ, lambda status, headers: statuses.append(status))
    return int(statuses[0][:3])


def test_the_right_password_logs_in():
    assert post("/register", email="shop@example.com", password="right") == 201
    assert post("/login", email="shop@example.com", password="right") == 200


def test_a_wrong_password_is_refused():
    assert post("/register", email="office@example.com", password="right") == 201
    assert post("/login", email="office@example.com", password="wrong") == 401
