from tests.durability.conftest import database, postgres_url, stage

__all__ = ["database", "postgres_url", "stage"]
