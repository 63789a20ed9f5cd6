"""Workers and searches behind PgBouncer in transaction pooling mode."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.polling import wait_until
from tests.support.search import search_all_ids, search_ids
from tests.support.servers.pgbouncer import requires_pgbouncer


@requires_pgbouncer
def test_two_workers_and_searches_share_a_transaction_pool(environment, pgbouncer_url, caplog):
    first_app, second_app = (
        environment.create_synced_app(url=pgbouncer_url),
        environment.create_app(url=pgbouncer_url),
    )
    inserted_ids = set()

    def insert_and_find_messages():
        for _ in range(50):
            new_ids = environment.insert_messages(f"hello n{len(inserted_ids)}")
            wait_until(
                lambda new_ids=new_ids: search_ids(second_app, f"n{len(inserted_ids)}") == new_ids
            )
            inserted_ids.update(new_ids)

    with first_app.worker():
        insert_and_find_messages()
    with second_app.worker(), first_app.worker():
        insert_and_find_messages()
    with ThreadPoolExecutor(4) as executor:
        results = list(
            executor.map(lambda app: set(search_all_ids(app, "hello")), [first_app, second_app] * 8)
        )
    assert results == [inserted_ids] * 16
    assert len(inserted_ids) == 100
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
