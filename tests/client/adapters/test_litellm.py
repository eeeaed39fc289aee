"""The LiteLLM adapter, against the real Router and a loopback server."""

import asyncio
import gc
import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from examples.sandbox import wait_until

pytestmark = [pytest.mark.adapters, pytest.mark.filterwarnings("error:route-traces")]
PROMPT = "zanzibarquux"
MESSAGES = [{"role": "user", "content": PROMPT}]
USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}


class ProviderHandler(BaseHTTPRequestHandler):
    """Responds according to the model: `ok`, `error`, `hang`, or `truncated` for a stream."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = body["model"]
        self.server.has_request.set()
        if model == "hang":
            self.server.is_closing.wait()
            return
        self.send_response(500 if model == "error" else 200)
        media_type = "text/event-stream" if body.get("stream") else "application/json"
        self.send_header("Content-Type", media_type)
        self.end_headers()
        response = {"id": "c", "created": 1, "model": model}
        if not body.get("stream"):
            choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "Ok"}}
            self.wfile.write(json.dumps(response | {"choices": [choice], "usage": USAGE}).encode())
            return
        chunks = [response | {"choices": [{"index": 0, "delta": {"content": x}}]} for x in "abc"]
        if model == "truncated":
            chunks.append({"error": {"message": "synthetic"}})
        choice = {"index": 0, "delta": {}, "finish_reason": "stop"}
        chunks.append(response | {"choices": [choice], "usage": USAGE})
        events = [*map(json.dumps, chunks), "[DONE]"]
        self.wfile.write("".join(f"data: {event}\n\n" for event in events).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), ProviderHandler) as server:
        server.has_request, server.is_closing = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()


@pytest.fixture
def create_router(provider, monkeypatch):
    """A function that installs a router. Each of `deployments` is `group:model` or `model`."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    from traces_client.adapters.litellm import install

    monkeypatch.setattr(litellm, "cache", None)
    api_base = f"http://127.0.0.1:{provider.server_port}"

    def create_router(*deployments, **options):
        model_list = []
        for index, deployment in enumerate(deployments):
            group, _, model = deployment.rpartition(":")
            parameters = {"model": f"openai/{model}", "api_key": "none", "api_base": api_base}
            model_list.append(
                {
                    "model_name": group or model,
                    "litellm_params": parameters | {"order": index + 1},
                    "model_info": {"id": f"id-{model}"},
                }
            )
        router = litellm.Router(model_list=model_list, **{"num_retries": 0} | options)
        install(router)
        install(router)  # must not duplicate dispatches
        return router

    return create_router


@pytest.fixture(params=["sync", "async"])
def complete(request):
    """A function that calls the router, and reads at most `chunk_count` chunks of a stream."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def complete_sync(router, model, chunk_count=None, **options):
        response = router.completion(model, MESSAGES, **options)
        if options.get("stream"):
            list(itertools.islice(response, chunk_count))
        return response

    async def complete_async(router, model, chunk_count=None, **options):
        response = await router.acompletion(model, MESSAGES, **options)
        if options.get("stream") and chunk_count is None:
            [chunk async for chunk in response]
        for _ in range(chunk_count or 0):
            await anext(response)
        return response

    def complete(*args, close=False, **options):
        if request.param == "sync":
            response = complete_sync(*args, **options)
            if close:
                response.close()
            return response
        response = asyncio.run_coroutine_threadsafe(complete_async(*args, **options), loop).result()
        if close:
            asyncio.run_coroutine_threadsafe(response.aclose(), loop).result()
        return response

    yield complete
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


def list_results(sandbox):
    return [(dispatch.agent, dispatch.result) for dispatch in sandbox.list_dispatches()]


def wait_for_usage(sandbox, index=-1):
    """Return the tokens of the dispatch at `index`, which LiteLLM logs in the background."""
    return wait_until(lambda: sandbox.list_dispatches()[index].execution.tokens)


@pytest.mark.parametrize("keep_text", [False, True])
def test_litellm_adapter_records_each_router_attempt(sandbox, monkeypatch, keep_text):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    from traces_client.adapters.litellm import install

    def build_deployment(group, model, response, **extra_params):
        params = {
            "model": f"openai/{model}",
            "api_key": "none",
            "mock_response": response,
        } | extra_params
        return {
            "model_name": group,
            "litellm_params": params,
            "model_info": {"id": f"{model}{keep_text}"},
        }

    deployments = [
        build_deployment("big", "gpt-4o", "litellm.RateLimitError"),
        build_deployment("small", "gpt-4o-mini", "Ok", weight=1),
        build_deployment("small", "gpt-4.1-mini", "Ok", weight=0),
    ]
    router = litellm.Router(model_list=deployments, fallbacks=[{"big": ["small"]}], num_retries=0)
    litellm.logging_callback_manager._reset_all_callbacks()
    install(router, keep_text)
    messages = [{"role": "user", "content": PROMPT}]

    def get_finalized_dispatches(count):
        dispatches = sandbox.list_dispatches(source="recorder")
        states = [dispatch.state for dispatch in dispatches]
        return dispatches if states == ["finalized"] * count else None

    async def request_completion():
        await router.acompletion("big", messages)
        await asyncio.to_thread(wait_until, lambda: get_finalized_dispatches(2))

    asyncio.run(request_completion())
    router.completion("small", messages)
    failed, fallback, direct = wait_until(lambda: get_finalized_dispatches(3))
    assert failed.agent == "openai/gpt-4o"
    assert failed.result == "failed"
    assert failed.error[:14] == "RateLimitError"
    assert (fallback.result, fallback.stated_reason) == ("clean", "a fallback from big")
    assert failed.session == fallback.session != direct.session
    for dispatch in (fallback, direct):
        assert [candidate.status for candidate in dispatch.candidates] == ["picked", "considered"]
        assert dispatch.execution.tokens.output == 20
        assert dispatch.execution.cost_usd == pytest.approx(1.35e-5)
    assert bool(sandbox.find_files_containing(PROMPT)) == keep_text


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("group", {}),
        ("group", {"stream": True}),
        ("group", {"api_key": "own"}),
        ("alias", {}),
        ("any/ok", {}),
        ("id-ok", {}),
        ("openai/ok", {"specific_deployment": True}),
    ],
)
def test_each_form_of_model_is_recorded(sandbox, create_router, complete, model, options):
    router = create_router("group:ok", "any/*:*", model_group_alias={"alias": "group"})
    complete(router, model, **options)
    assert wait_for_usage(sandbox).output == 2
    assert list_results(sandbox) == [("openai/ok", "clean")]


@pytest.mark.parametrize("options", [{}, {"stream": True}, {"litellm_call_id": "constant"}])
def test_each_retry_and_fallback_is_recorded(sandbox, create_router, complete, options):
    router = create_router("error", "ok", num_retries=1, fallbacks=[{"error": ["ok"]}])
    complete(router, "error", **options)
    wait_for_usage(sandbox)
    assert list_results(sandbox) == [*[("openai/error", "failed")] * 2, ("openai/ok", "clean")]
    assert len({dispatch.session for dispatch in sandbox.list_dispatches()}) == 1


def test_deployment_in_cooldown_is_skipped(sandbox, create_router, complete):
    router = create_router("group:error", "group:ok", allowed_fails=0, cooldown_time=600)
    complete(router, "group")
    wait_until(lambda: router.health().cooldowns.get_active_cooldowns(["id-error"], None))
    complete(router, "group")
    wait_for_usage(sandbox)  # Otherwise it would be recorded after the sandbox has closed.
    first, *_, last = sandbox.list_dispatches()
    assert first.result == "failed"
    assert {each.id: each.status for each in last.candidates} == {
        "openai/ok": "picked",
        "openai/error": "skipped",
    }


def test_request_without_deployment_fails(sandbox, create_router, complete):
    router = create_router("group:ok")
    router.health().cooldowns.add_deployment_to_cooldown("id-ok", RuntimeError(), 500, 600)
    for model in ("group", "missing"):
        with pytest.raises(Exception, match="deployments"):
            complete(router, model)
    assert list_results(sandbox) == [("group", "failed"), ("missing", "failed")]
    assert [each.status for each in sandbox.list_dispatches()[0].candidates] == ["skipped"]


@pytest.mark.parametrize(
    ("model", "options"), [("hang", {"timeout": 0.2}), ("truncated", {"stream": True})]
)
def test_timeout_and_stream_error_fail(sandbox, create_router, complete, model, options):
    with pytest.raises(Exception, match=r"timed out|synthetic"):
        complete(create_router(model), model, **options)
    assert list_results(sandbox) == [(f"openai/{model}", "failed")]


@pytest.mark.parametrize(
    ("endpoint", "arguments"),
    [
        ("acompletion", {"messages": MESSAGES}),
        ("acompletion", {"messages": MESSAGES, "stream": True}),
        ("acompletion", {"messages": MESSAGES, "priority": 1}),
        ("aembedding", {"input": PROMPT}),
        ("atext_completion", {"prompt": PROMPT}),
        ("aresponses", {"input": PROMPT}),
        ("aanthropic_messages", {"messages": MESSAGES, "max_tokens": 20}),
    ],
)
def test_cancelled_call_is_stopped(sandbox, create_router, provider, endpoint, arguments):
    async def cancel_call():
        call = getattr(create_router("hang"), endpoint)(model="hang", **arguments)
        task = asyncio.create_task(call)
        assert await asyncio.to_thread(provider.has_request.wait, 30)
        assert list_results(sandbox) == [("openai/hang", "running")]
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_call())
    assert list_results(sandbox) == [("openai/hang", "stopped")]


@pytest.mark.parametrize(
    ("chunk_count", "expected"), [(0, "stopped"), (1, "stopped"), (4, "clean")]
)
def test_closed_stream_is_stopped_before_final_chunk(
    sandbox, create_router, complete, chunk_count, expected
):
    from litellm import CustomStreamWrapper

    stream = complete(create_router("ok"), "ok", chunk_count, stream=True, close=True)
    assert isinstance(stream, CustomStreamWrapper)
    assert list_results(sandbox) == [("openai/ok", expected)]


def test_abandoned_stream_is_stopped(sandbox, create_router, complete):
    stream = complete(create_router("ok"), "ok", 1, stream=True)
    assert list_results(sandbox) == [("openai/ok", "running")]
    del stream

    def is_finished_after_collection():
        gc.collect()  # A background thread can still have a reference to the stream.
        return list_results(sandbox) != [("openai/ok", "running")]

    wait_until(is_finished_after_collection)
    assert list_results(sandbox) == [("openai/ok", "stopped")]


@pytest.mark.parametrize("is_stream", [False, True])
def test_cache_hit_has_no_usage(sandbox, create_router, complete, is_stream):
    import litellm

    router = create_router("ok", cache_responses=True)
    complete(router, "ok", stream=is_stream)
    wait_for_usage(sandbox)
    wait_until(lambda: litellm.cache.cache.cache_dict)
    complete(router, "ok", stream=is_stream)
    wait_until(lambda: list_results(sandbox) == [("openai/ok", "clean")] * 2)
    cache_hit = sandbox.list_dispatches()[1]
    assert (cache_hit.stated_reason, cache_hit.execution.tokens) == ("a cache hit", None)
