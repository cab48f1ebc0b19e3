import json

import pytest

ENVS = """
class Env:
    def call(self, tool, args):
        return args["a"] * 2

def make_env(task):
    return Env()

def score(task, env, answer):
    return answer == task["gold_answer"]
"""
DOUBLE = {
    "name": "double",
    "description": "Return twice a.",
    "parameters": {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]},
}


def task(n):
    first = {"$ref": "s1", "path": []}
    return {
        "id": f"t{n}",
        "set": "mathqa",
        "goal": f"Double {n} twice.",
        "tools": [DOUBLE],
        "gold_calls": [
            {"id": "s1", "tool": "double", "args": {"a": n}, "depends_on": [], "result": 2 * n},
            {
                "id": "s2",
                "tool": "double",
                "args": {"a": first},
                "depends_on": ["s1"],
                "result": 4 * n,
            },
        ],
        "answer_from": {"$ref": "s2", "path": []},
        "gold_answer": 4 * n,
    }


@pytest.fixture
def task_folder(tmp_path):
    """Four made-up tasks, laid out as the public sets are."""
    folder = tmp_path / "tasks"
    (folder / "mathqa").mkdir(parents=True)
    (folder / "envs.py").write_text(ENVS)
    lines = [json.dumps(task(n)) for n in range(1, 5)]
    (folder / "mathqa/tasks.jsonl").write_text("\n".join(lines))
    return folder
