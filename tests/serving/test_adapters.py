import pytest
from haystack import Document, Pipeline
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.document_stores.in_memory import InMemoryDocumentStore
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore

from msmrc_jax import InputError, Reader
from msmrc_jax.serving.haystack import MsmrcReader
from msmrc_jax.serving.langchain import ReaderRunnable
from tests.inference.models import MULTISPAN, NUMBERS, PLAIN, QUOTED

QUESTION = "how deep the river"


def test_haystack_answers_behind_its_retriever_and_survives_saving():
    store = InMemoryDocumentStore()
    store.write_documents([Document(content=PLAIN), Document(id="deep", content=NUMBERS)])
    pipeline = Pipeline()
    pipeline.add_component("retriever", InMemoryBM25Retriever(store))
    pipeline.add_component("reader", MsmrcReader(MULTISPAN, settings={"joining": "plain"}))
    pipeline.connect("retriever.documents", "reader.documents")
    pipeline = Pipeline.loads(pipeline.dumps(), allowed_modules=["msmrc_jax"])

    inputs = {"retriever": {"query": QUESTION}, "reader": {"query": QUESTION, "top_k": 2}}
    answers = pipeline.run(inputs)["reader"]["answers"]
    best = answers[0]
    assert (best.data, best.document.id) == ("4 7", "deep")
    assert NUMBERS[best.document_offset.start : best.document_offset.end] == "4 river of 7"
    assert [span["text"] for span in best.meta["spans"]] == ["4", "7"]
    direct = Reader.load(MULTISPAN, joining="plain").answer(QUESTION, [NUMBERS, PLAIN])
    assert best.score == pytest.approx(direct.confidence, abs=1e-3)
    assert sorted(answer.data is None for answer in answers) == [False, True]
    assert [a.score for a in answers] == sorted((a.score for a in answers), reverse=True)


def test_haystack_puts_no_answer_first_when_the_reader_abstains():
    component = MsmrcReader(MULTISPAN, top_k=2)
    documents = [Document(content=PLAIN), Document(content=None)]
    assert component.run(QUESTION, documents)["answers"][0].data is None
    forced = component.run(QUESTION, documents, no_answer=False)["answers"]
    assert forced
    assert all(answer.data for answer in forced)
    assert component.run(QUESTION, documents, no_answer=False, score_threshold=1)["answers"] == []
    assert component.run(QUESTION, []) == {"answers": []}


def test_langchain_answers_behind_its_retriever(gated):
    store = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
    store.add_texts([PLAIN, NUMBERS], [{}, {"text": "a key of ours"}], ids=["plain", "deep"])
    runnable = ReaderRunnable(gated)
    chain = {"context": store.as_retriever(), "question": RunnablePassthrough()} | runnable
    answer = chain.invoke(QUESTION)
    assert answer.text == QUOTED
    assert (answer.spans[0].passage_id, answer.spans[0].metadata) == (
        "deep",
        {"text": "a key of ours"},
    )
    assert [answer.text for answer in chain.batch([QUESTION] * 3)] == [QUOTED] * 3
    assert list(map(len, gated.batches)) == [1, 3]

    good = {"question": QUESTION, "context": NUMBERS}
    rivals = good | {"context": [NUMBERS, "the 5 well and 9 in water"]}
    assert len(runnable.bind(top_k=2).invoke(rivals).alternatives) == 1
    answer, error = runnable.batch([good, {"question": QUESTION}], return_exceptions=True)
    assert answer.text == QUOTED
    assert isinstance(error, InputError)
