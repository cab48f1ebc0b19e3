"""Questions about documents. The page shows the sources, which a tool hands over as artifacts."""

from langchain.tools import tool
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver

from tests.core.kit import THREAD, answer, say
from tests.middleware.kit import results

PAGES = [
    Document("Returns are free for 30 days.", id="1", metadata={"file": "private/returns.md"}),
    Document("Shipping takes 2 days.", id="2", metadata={"file": "private/shipping.md"}),
]


class Topics(Embeddings):
    def embed_query(self, text):
        return [0.1 + (word in text.lower()) for word in ("return", "shipping")]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def assistant(kit, model):
    store = InMemoryVectorStore.from_documents(PAGES, Topics())

    @tool(response_format="content_and_artifact")
    def retrieve(query: str):
        """Find passages that bear on a query."""
        found = store.similarity_search(query, k=1)
        return "\n".join(each.page_content for each in found), found

    return kit.create(model, [kit.read_only(retrieve)], checkpointer=InMemorySaver())


def test_the_model_reads_the_passages_and_the_caller_gets_the_documents(kit):
    searches = [("retrieve", {"query": topic}) for topic in ("returns", "shipping")]
    graph = assistant(kit, kit.model(*searches, "30 days, and 2 days."))
    stream = graph.stream(
        say("How long do returns and shipping take?"), THREAD, stream_mode="messages"
    )
    streamed = results({"messages": [message for message, _ in stream]})
    state = graph.get_state(THREAD).values
    assert [each.artifact for each in streamed] == [[page] for page in PAGES]
    assert [each.artifact[0]["metadata"] for each in results(state)] == [p.metadata for p in PAGES]
    assert all(page.page_content in kit.prompts[-1] for page in PAGES)
    assert not any("private/" in prompt for prompt in kit.prompts)
    assert answer(state) == "30 days, and 2 days."
