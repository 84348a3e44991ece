"""BLAS is limited on every thread of a fit, and gets its threads back afterwards."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastreg._engine import threads
from fastreg._engine.blas import ThreadLimit


# scikit-learn's OpenMP has a limit for each thread, as MKL does, and so stands in for it.
@pytest.fixture(params=["blas", "openmp"])
def api(request):
    return request.param


@pytest.fixture
def counts(api):
    def counts(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == api}

    # Not `with`, under which threadpoolctl would let no other thread change the limit.
    original = threadpool_limits(2, user_api=api)
    if counts() != {2}:
        pytest.skip("the library has no threads to set")
    yield counts
    with original:
        pass


@pytest.fixture
def limit(api, counts):
    return ThreadLimit(api)


@pytest.fixture
def elsewhere():
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result()


def test_the_threads_come_back_when_the_last_fit_ends(limit, counts):
    with limit.held():
        with limit.held():
            assert counts() == {1}
        assert counts() == {1}
    assert counts() == {2}


def test_a_later_fit_on_another_thread_is_limited_too(limit, counts, elsewhere):
    def fit():
        with limit.held():
            return counts()

    assert [fit(), elsewhere(fit), fit()] == [{1}] * 3


def test_the_first_fit_to_start_may_be_the_first_to_end(limit, counts, elsewhere):
    before, second = elsewhere(counts), ExitStack()
    with limit.held():
        elsewhere(second.enter_context, limit.held())
    during = elsewhere(counts)
    elsewhere(second.close)
    assert (during, counts(), elsewhere(counts)) == ({1}, {2}, before)


def test_after_a_fit_another_thread_can_set_its_own_limit(api, limit, counts, elsewhere):
    def limited():
        with threadpool_limits(1, user_api=api):
            return counts()

    with limit.held():
        pass
    assert elsewhere(limited) == {1}


def test_workers_have_the_limit_of_their_caller(limit, counts, monkeypatch):
    monkeypatch.setattr(threads, "blas_limit", limit)
    with limit.held():
        assert list(threads.map_in_order(counts, range(4), 2, window=2)) == [{1}] * 4
    assert list(threads.map_in_order(counts, range(4), 2, window=2)) == [{2}] * 4
