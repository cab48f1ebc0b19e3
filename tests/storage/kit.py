import contextlib
import sqlite3

import psycopg
from cryptography.fernet import Fernet
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver


class Cipher:
    def __init__(self):
        self.fernet = Fernet(Fernet.generate_key())

    def encrypt(self, plaintext):
        return "fernet", self.fernet.encrypt(plaintext)

    def decrypt(self, ciphername, ciphertext):
        return self.fernet.decrypt(bytes(ciphertext))


def new_key():
    return EncryptedSerializer(Cipher())


@contextlib.contextmanager
def saver_at(location, serde=None):
    kind = PostgresSaver if "://" in location else SqliteSaver
    with kind.from_conn_string(location) as opened:
        saver = kind(opened.conn, serde=serde)
        saver.setup()
        yield saver


def sql(location, statement):
    connect = psycopg.connect if "://" in location else sqlite3.connect
    with contextlib.closing(connect(location)) as db, db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None
