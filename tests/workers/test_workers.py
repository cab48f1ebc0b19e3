import asyncio
import os
import signal

import psycopg
import pytest
from langgraph.types import Command

from benchmarks import workers as benchmark
from benchmarks.crashes import spawn, until
from planloom import PlanError, StorageError, UsageError
from planloom.workers import Queue, awork, work
from tests.durability.stage import CONFIG, call, running
from tests.durability.test_stored_data import everything_in
from tests.storage.kit import new_key, saver_at

ASK = {"interrupt_on": {"put": True}}
NEWEST_MARK = """(
    SELECT metadata->>'planloom_job' FROM checkpoints WHERE thread_id = 't'
    ORDER BY checkpoint_id DESC LIMIT 1
)"""


def serve(stage, options):
    work(stage.agent(checkpointer=None, **ASK), stage.database, **{"dead_after": 1} | options)


def worker(stage, **options):
    return running(spawn(serve, stage, options))


def plan(*steps):
    return {"steps": list(steps)}


def end(queue, job):
    return queue.wait(job.id, 60)


def sql(stage, statement):
    with psycopg.connect(stage.database) as db:
        db.execute(statement)


def test_a_threads_jobs_run_one_at_a_time_in_order_while_other_threads_go_on(stage, queue):
    stage.plans = {"job": plan(call("pay", "first"))}
    stage.hold("first")
    first = queue.submit("<job>", thread="t")
    second = queue.submit(plan=plan(call("pay", "{{x}}", id="s")), inputs={"x": "a\0b"}, thread="t")
    with worker(stage):
        stage.held()
        assert end(queue, queue.submit(plan=plan(call("look", "other")))).status == "done"
        assert [queue.wait(job.id, 0).status for job in (first, second)] == ["running", "queued"]
        stage.release()
        ended = [end(queue, job) for job in (first, second)]
    assert [job.outcome["writes"][0]["args"]["name"] for job in ended] == ["first", "a\0b"]
    assert (ended[0].status, ended[0].answer, ended[0].usage["calls"]) == ("done", "job", 2)
    stage.agent().delete_thread("t")
    assert "deleted" in queue.get(first.id).error


def test_a_plan_in_python_is_read_when_it_is_submitted_and_run_by_a_worker(stage, queue):
    with pytest.raises(PlanError, match="line 1"):
        queue.submit(plan="pay(")
    source = 'paid = [pay(name) for name in names]\nanswer(" and ".join(paid))'
    job = queue.submit(plan=source, inputs={"names": ["a", "b"]})
    with worker(stage):
        assert end(queue, job).answer == "a and b"
    assert stage.count("effect") == {"a": 1, "b": 1}


def test_a_waiting_run_holds_no_worker_and_an_answer_reaches_its_own_question_only(stage, queue):
    asking = queue.submit(plan=plan(call("put", "a"), call("put", "b")), thread="t")
    other = queue.submit(plan=plan(call("look", "other")))
    with pytest.raises(UsageError, match="not waiting"):
        queue.answer(asking.id, "yes")
    with worker(stage, concurrency=1):
        assert end(queue, other).status == "done"
        assert queue.get(asking.id).request["action_requests"][0]["args"] == {"name": "a"}
        unclear = end(queue, queue.answer(asking.id, {"what": 1}))
        assert "unclear" in unclear.request["error"]
        yes, twice = (queue.answer(unclear.id, "yes") for _ in range(2))
        assert end(queue, yes).request["action_requests"][0]["args"] == {"name": "b"}
        assert "no longer open" in end(queue, twice).error
        assert stage.count("put") == {"a": 1}
        assert end(queue, queue.answer(yes.id, False)).status == "partial"
    assert stage.count("put") == {"a": 1}


def test_a_job_handed_out_again_after_its_work_starts_no_turn_and_answers_nothing(stage, queue):
    def forget_ends():  # as if each worker had died just before it could record the end
        sql(stage, "DELETE FROM planloom_journal WHERE key = 'end'")
        sql(stage, f"UPDATE procrastinate_jobs SET status = 'todo' WHERE id <> {asking.id}")

    paid = queue.submit(plan=plan(call("pay", "bill")))
    asking = queue.submit(plan=plan(call("put", "a"), call("put", "b")), thread="t")
    with worker(stage):
        yes = queue.answer(end(queue, asking).id, "yes")
        before = [end(queue, job) for job in (paid, yes)]
    forget_ends()
    with worker(stage):
        assert [end(queue, job) for job in (paid, yes)] == before
    # And as if the answer had been taken in, but the checkpoint after it not written.
    sql(stage, "DELETE FROM checkpoints WHERE metadata->>'planloom_job' = " + NEWEST_MARK)
    forget_ends()
    with worker(stage):
        assert end(queue, yes).request == before[1].request
    assert stage.count("call") == {"bill": 1, "a": 1}
    stage.agent(**ASK).invoke(Command(resume="no"), CONFIG)
    forget_ends()
    with worker(stage):
        assert "Another run" in end(queue, yes).error
    assert stage.count("call") == {"bill": 1, "a": 1}


def test_a_frozen_worker_keeps_its_run_and_a_dead_ones_is_taken_over(stage, queue):
    stage.plans = {"job": plan(call("pay", "a"), call("look", "gate"), call("pay", "b"))}
    stage.hold("gate")
    job = queue.submit("<job>", thread="t")
    with worker(stage, tries=2) as first:
        stage.held()
        os.kill(first.pid, signal.SIGSTOP)
        stage.release()
        with worker(stage, tries=2), psycopg.connect(stage.database, autocommit=True) as db:
            until(lambda: db.execute("SELECT attempts FROM procrastinate_jobs").fetchone()[0] > 2)
            assert stage.count("call") == {"a": 1, "gate": 1}
            first.kill()
            assert end(queue, job).status == "done"
    assert stage.count("effect") == {"a": 1, "b": 1}
    assert stage.count("model") == {"plan:job": 1, "answer:job": 1}


def test_on_a_stop_short_jobs_end_and_long_ones_go_back_to_the_queue(stage, queue):
    stage.hold("short", "long")
    short, long, late = (
        queue.submit(plan=plan(call("pay", f"{name}_paid"), call("look", name)))
        for name in ("short", "long", "late")
    )
    with worker(stage, concurrency=2, grace=1.5) as process:
        stage.held(2)
        process.terminate()
        process.join(0.2)
        (stage.folder / "hold-after-short").unlink()
        process.join(30)
        assert process.exitcode == 0
    assert [queue.get(job.id).status for job in (short, long, late)] == ["done", "queued", "queued"]
    stage.release()
    with worker(stage, tries=1, dead_after=60):
        assert [end(queue, job).status for job in (long, late)] == ["done", "done"]
    assert stage.count("effect") == {"short_paid": 1, "long_paid": 1, "late_paid": 1}


def test_a_job_that_cannot_run_ends_in_an_error_and_can_be_retried(stage, queue):
    wrong, unplanned = queue.submit(plan=plan(call("nope", "a"))), queue.submit("<job>", thread="t")
    with worker(stage, tries=2):  # its model fails on a goal that it has no plan for
        assert "nope" in end(queue, wrong).error
        assert "The model" in end(queue, unplanned).error
    assert stage.count("model") == {"plan:job": 2}
    stage.plans = {"job": plan(call("pay", "a"))}
    with worker(stage):
        assert end(queue, queue.retry(unplanned.id)).status == "done"
    messages = stage.agent().get_state(CONFIG).values["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"]


def test_a_job_that_kills_its_workers_is_given_up(stage, queue):
    stage.hold("fatal")
    job = queue.submit(plan=plan(call("look", "fatal")))
    with worker(stage):
        stage.held()
    with worker(stage, tries=1):
        assert "cut off" in end(queue, job).error
    assert stage.count("call") == {"fatal": 1}


def test_a_worker_outlives_the_loss_of_its_connections(stage, queue):
    stage.hold("gate")
    job = queue.submit(plan=plan(call("pay", "a"), call("look", "gate"), call("pay", "b")))
    with worker(stage):
        stage.held()
        sql(
            stage,
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()",
        )
        stage.release()
        assert end(queue, job).status == "done"
    assert stage.count("effect") == {"a": 1, "b": 1}


async def test_awork_runs_its_own_queue_with_each_jobs_context_until_cancelled(stage, queue):
    elsewhere = queue.submit(plan=plan(call("pay", "a")))
    with Queue(stage.database, "reviews") as reviews:
        job = reviews.submit(
            plan=plan(call("pay", "b", title="Pay")), context={"review_plan": True}
        )
    task = asyncio.create_task(awork(stage.agent(), stage.database, queue="reviews"))
    assert (await asyncio.to_thread(end, queue, job)).request["kind"] == "plan"
    assert (await asyncio.to_thread(end, queue, queue.answer(job.id, "yes"))).status == "done"
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert queue.get(elsewhere.id).status == "queued"


def test_what_cannot_work_is_refused_at_once(stage, queue, tmp_path):
    for options in ({}, {"goal": " "}, {"goal": "x", "thread": ""}, {"plan": {"steps": 1}}):
        with pytest.raises(UsageError):
            queue.submit(**options)
    with pytest.raises(UsageError, match="max_replans"):
        queue.submit("x", context={"max_replans": "many"})
    with pytest.raises(UsageError, match="no job 1"):
        queue.get(1)
    with pytest.raises(UsageError, match="postgresql://"):
        Queue("runs.db")
    with pytest.raises(UsageError, match="could not take over"):
        work(stage.agent(checkpointer=tmp_path / "local.db"), stage.database)


def test_all_jobs_end_with_no_side_effect_repeated_when_a_worker_is_killed(postgres_url, tmp_path):
    total = benchmark.measure(postgres_url, tmp_path, count=18, dead_after=1.5)
    assert total["taken over"]
    assert total["asked"]
    assert {name: total[name] for name in benchmark.HARM} == dict.fromkeys(benchmark.HARM, 0)


async def test_with_an_encrypting_saver_jobs_are_encrypted_and_need_the_key(stage, queue):
    key, url = new_key(), stage.database
    with saver_at(url, key) as saver, Queue(url, serde=key) as keyed:
        job = keyed.submit(plan=plan(call("put", "salary")))
        assert b"salary" not in everything_in(url)
        sent_plain = queue.submit(plan=plan(call("pay", "salary")))
        serving = asyncio.create_task(awork(stage.agent(checkpointer=saver, **ASK), url))
        try:
            assert "salary" in str((await asyncio.to_thread(end, keyed, job)).request)
            for each in (keyed.answer(job.id, "yes"), sent_plain):
                assert (await asyncio.to_thread(end, keyed, each)).status == "done"
        finally:
            serving.cancel()
            await asyncio.wait([serving])
    assert b"salary" not in everything_in(url)
    with pytest.raises(StorageError, match="key is wrong or missing"):
        queue.get(job.id)
