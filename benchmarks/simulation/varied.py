"""Jobs of other shapes, among them some that suit a tool-calling loop better than a plan."""

from collections.abc import Callable

from benchmarks.simulation.jobs import Job, Tool, number, prose
from benchmarks.simulation.standard import get_weather


def list_servers(region: str) -> list:
    """The names of a region's servers. Returns a list of strings."""
    return [f"srv{number(region, i) % 9999}" for i in range(12)]


def get_disk(server: str) -> dict:
    """A server's disk. Returns {server, percent_full, mounts}."""
    return {"server": server, "percent_full": number(server) % 100, "mounts": prose(server, 300)}


def open_tickets(queue: str) -> list:
    """A queue's open tickets. Returns a list of {id, text}."""
    return [{"id": f"T{i}", "text": prose((queue, i), 700)} for i in range(6)]


def send_reply(ticket_id: str, text: str) -> dict:
    """Reply to a ticket. Returns {message_id}."""
    return {"message_id": f"M{number(ticket_id, text)}"}


def get_transcript(meeting: str) -> str:
    """What was said in a meeting."""
    return prose(meeting, 8000)


def post_message(channel: str, text: str) -> dict:
    """Post to a channel. Returns {link}."""
    return {"link": f"p{number(channel, text)}"}


def release_step(action: str, version: str) -> str:
    """Run one action of a release: tag, build, migrate, deploy or announce. Returns its log."""
    return prose((action, version), 200)


def list_tables(database: str) -> str:
    """A description of a database's tables."""
    return prose(database, 1500)


def run_query(sql: str) -> str:
    """The rows that a read-only query finds."""
    return prose(sql, 500)


def get_rate(currency: str) -> dict:
    """今日汇率。返回 {rate}。"""
    return {"rate": number(currency) % 900 / 100}


def _spare(index: int) -> Callable[..., str]:
    def spare(record_id: str, limit: int = 10, archived: bool = False) -> str:
        return prose((index, record_id, archived), limit)

    spare.__name__, spare.__doc__ = f"get_report_{index}", prose(index, 160)
    return spare


def toolbox(size: int) -> list[Tool]:
    return [Tool(get_weather), *(Tool(_spare(index)) for index in range(size - 1))]


ACTIONS = ["tag", "build", "migrate", "deploy", "announce"]

JOBS = [
    Job(
        "flaky",
        "Which servers in eu-west have a disk that is over 70% full?",
        [Tool(list_servers), Tool(get_disk, flaky=True)],
        [
            """
            disks = [get_disk(s) for s in list_servers("eu-west")]
            full = [d["server"] for d in disks if d["percent_full"] > 70]
            """
        ],
        answer_tokens=20,
        reports="full",
        # A script's calls pass no retry middleware, and one that raises would end the script.
        script="const get = server => tools.getDisk({server});"
        " (await Promise.all((await tools.listServers({region: 'eu-west'}))"
        ".map(s => get(s).catch(() => get(s)))))"
        ".filter(d => d.percent_full > 70).map(d => d.server)",
    ),
    Job(
        "replies",
        "Write a reply to each open ticket in the billing queue, and send it.",
        [Tool(open_tickets), Tool(send_reply, writes=True)],
        [
            """
            tickets = open_tickets("billing")
            texts = think_each("Write a reply to this ticket.", [t["text"] for t in tickets])
            sent = [send_reply(t["id"], text) for t, text in zip(tickets, texts)]
            assert all(s["message_id"] for s in sent)
            """
        ],
        answer_tokens=15,
        reports="len(sent)",
        thought=lambda ticket: prose("reply", 400),
    ),
    Job(
        "digest",
        "Summarise Monday's meeting and post the summary to #team.",
        [Tool(get_transcript), Tool(post_message, writes=True)],
        [
            """
            transcript = get_transcript("Monday")
            summary = think(f"Summarise this meeting: {transcript}")
            post = post_message("#team", summary)
            """
        ],
        answer_tokens=15,
        reports="post['link']",
        thought=lambda transcript: prose("summary", 600),
    ),
    Job(
        "release",
        "Release version 2.4: tag, build, migrate, deploy and announce, in that order.",
        [Tool(release_step, writes=True, serial=True)],
        [
            f"""
            for action in {ACTIONS}:
                print(release_step(action, "2.4"))
            """
        ],
        script=f"const logs = []; for (const action of {ACTIONS})"
        " logs.push(await tools.releaseStep({action, version: '2.4'})); logs",
    ),
    Job(
        "scout",
        "How did sign-ups develop over the last four weeks?",
        [Tool(list_tables, 0.2), Tool(run_query)],
        [
            'print(list_tables("app"))',
            """
            for week in range(1, 5):
                print(run_query(f"select count(*) from signups where week = {week}"))
            """,
        ],
        answer_tokens=100,
    ),
    Job(
        "advice",
        "我下周去东京和首尔，现在换日元还是韩元更划算？",
        [Tool(get_rate)],
        ['print(get_rate("JPY"), get_rate("KRW"))'],
        answer_tokens=100,
    ),
    Job(
        "toolbox",
        "Do I need a coat in Oslo today?",
        toolbox(60),
        ['print(get_weather("Oslo"))'],
        answer_tokens=30,
    ),
]
