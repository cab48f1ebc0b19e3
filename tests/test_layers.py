import re
from pathlib import Path

import planloom

LAYERS = [
    {"plan"},
    {"llm", "adapter", "tools", "storage"},
    {"run"},
    {"approvals"},
    {"calls"},
    {"execution"},
    {"planning"},
    {"review"},
    {"nodes"},
    {"graphs"},
    {"cli", "workers", "report", "saving", "demo"},
]
LEVEL = {package: at for at, layer in enumerate(LAYERS) for package in layer}
ROOT = Path(planloom.__file__).parent


def imports_of(package):
    texts = (file.read_text(encoding="utf-8") for file in (ROOT / package).rglob("*.py"))
    return {
        name for text in texts for name in re.findall(r"^ *(?:from|import) ([\w.]+)", text, re.M)
    }


def test_imports_point_one_way():
    upward = [
        (package, name)
        for package, level in LEVEL.items()
        for name in imports_of(package)
        if name.startswith("planloom.") and LEVEL.get(name.split(".")[1], 0) > level
    ]
    assert upward == []


def test_the_plan_package_needs_no_langchain():
    assert [name for name in imports_of("plan") if name.startswith("lang")] == []
