"""A small WSGI app with two endpoints, POST /register and POST /login."""

import hashlib
import hmac
import json
import os

accounts = {}


def digest(password, salt):
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1)


def register(email, password):
    key = email.strip().lower()
    if key in accounts:
        return "409 Conflict"
    salt = os.urandom(16)
    accounts[key] = (salt, digest(password, salt))
    return "201 Created"


def login(email, password):
    account = accounts.get(email)
    if account and hmac.compare_digest(account[1], digest(password, account[0])):
        return "200 OK"
    return "401 Unauthorized"


def app(environ, start_response):
    handler = {"/register": register, "/login": login}.get(environ["PATH_INFO"])
    body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    start_response(handler(body["email"], body["password"]) if handler else "404 Not Found", [])
    return []
