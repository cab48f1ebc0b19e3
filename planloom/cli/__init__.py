"""The `planloom` command. Its modules import LangChain only inside the commands that need it."""


def main() -> None:
    from planloom.cli.app import app

    app(prog_name="planloom")
