"""A scripted model behind OpenAI's chat completions protocol, on loopback.

    with ModelServer([rate_limit(0.1), call("look_up", order="A1"), "It has shipped."]) as server:
        model = chat_model(server.name)  # or set STEPWELL_MODEL to server.name
        ...
        assert "A1" in server.requests[-1].text

The script is a list of replies, used in order, or a function from a `Request` to a reply. A reply
is a `Reply`, a string, or a dict, which is sent as JSON text; in a list it may be such a function
too. Leaving the block fails the test if the script ran out or raised.
"""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str = ""
    # (tool, arguments). Arguments given as a string are sent as they are, so may be malformed.
    calls: list = field(default_factory=list)
    reasoning: str | None = None
    refusal: str | None = None
    finish_reason: str | None = None
    status: int = 200  # with any other, `text` is the error's message
    headers: dict = field(default_factory=dict)
    delay: float = 0  # seconds of silence before the reply
    # How a stream breaks after its first words: "close" ends it, "stall" falls silent.
    breaks: str | None = None


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def malformed_call(tool, arguments='{"order": A1'):
    return Reply(calls=[(tool, arguments)])


def rate_limit(retry_after=0.01):
    return Reply("Too many requests", status=429, headers={"Retry-After": str(retry_after)})


def refusal(text="I cannot help with that."):
    return Reply(refusal=text)


def silence():
    """No answer for as long as the server runs, so the client times out."""
    return Reply(delay=3600)


@dataclass
class Request:
    body: dict
    headers: dict  # names in lower case
    time: float

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        """The content of all messages, joined."""
        return "\n".join(str(message.get("content") or "") for message in self.messages)

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def schema_name(self):
        """The name of the JSON schema that the reply must follow, if one was sent."""
        return self.body.get("response_format", {}).get("json_schema", {}).get("name")


@dataclass
class Quirks:
    """Rules of real providers. A request that breaks one gets a 400, and uses up no reply."""

    needs_reasoning: bool = False
    auto_tool_choice_only: bool = False
    response_formats: tuple = ("json_object", "json_schema")
    text_content_only: bool = False
    unknown_fields: tuple = ()

    def objection(self, request):
        body = request.body
        turns = [message for message in request.messages if message["role"] == "assistant"]
        response_format = body.get("response_format", {}).get("type")
        if self.needs_reasoning and request.tools:  # noqa: SIM102
            if any("reasoning_content" not in turn for turn in turns):
                return "reasoning_content must be passed back"
        if self.auto_tool_choice_only and body.get("tool_choice", "auto") != "auto":
            return "tool_choice must be auto"
        if response_format and response_format not in self.response_formats:
            return f"response_format {response_format} is unavailable"
        if response_format == "json_object" and "json" not in request.text.lower():
            return "the prompt must contain the word json"
        if self.text_content_only and any(
            isinstance(message.get("content"), list) for message in request.messages
        ):
            return "content must be a string"
        if unknown := body.keys() & self.unknown_fields:
            return f"unknown fields {unknown}"
        return _unanswered_calls(request.messages)


def _unanswered_calls(messages):
    """Every provider wants each tool call answered before the conversation goes on."""
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a tool message must answer a call just before it"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = {each["id"] for each in message.get("tool_calls", ())}
    return f"tool calls have no answer: {waiting}" if waiting else None


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=(), *, quirks=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script if callable(script) else list(script)
        self.quirks = quirks or Quirks()
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.name = f"compatible:scripted@{self.url}"
        self.stopped = threading.Event()
        self._lock = threading.Lock()
        self._faults = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        if self._faults:
            raise AssertionError("The model's script failed or ran out") from self._faults[0]

    def answer(self, request):
        """The request's number, from 1, and its reply."""
        try:
            with self._lock:
                self.requests.append(request)
                number = len(self.requests)
                if objection := self.quirks.objection(request):
                    return number, Reply(objection, status=400)
                reply = self.script if callable(self.script) else self.script.pop(0)
            reply = reply(request) if callable(reply) else reply
        except Exception as error:
            self._faults.append(error)
            return 0, Reply(f"script: {error!r}", status=400)
        return number, reply if isinstance(reply, Reply) else Reply(_as_text(reply))


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _message(reply, number):
    calls = [
        {
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": tool, "arguments": _as_text(arguments)},
        }
        for index, (tool, arguments) in enumerate(reply.calls)
    ]
    extras = {"reasoning_content": reply.reasoning, "refusal": reply.refusal, "tool_calls": calls}
    present = {key: value for key, value in extras.items() if value}
    return {"role": "assistant", "content": reply.text or None, **present}


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for key in ("reasoning_content", "content", "refusal"):
        yield from ({key: piece} for piece in _pieces(message.get(key) or ""))
    for index, each in enumerate(message.get("tool_calls", ())):
        opening = {**each, "index": index, "function": {**each["function"], "arguments": ""}}
        yield {"tool_calls": [opening]}
        for piece in _pieces(each["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


class _Handler(BaseHTTPRequestHandler):
    # Keeps connections open, as real providers do.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The client gave up waiting.

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._send_json(Reply(status=404), {"error": {"message": "no such path"}})
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(body, headers, time.monotonic())
        number, reply = self.server.answer(request)
        self.server.stopped.wait(reply.delay)
        if reply.status != 200:
            return self._send_json(reply, {"error": {"message": reply.text}})
        message = _message(reply, number)
        finish = reply.finish_reason or ("tool_calls" if reply.calls else "stop")
        head = {"id": f"chat-{self.server.server_port}-{number}", "created": 0}
        head["model"] = body["model"]
        # A token is a character here.
        usage = {"prompt_tokens": len(request.text), "completion_tokens": len(reply.text)}
        usage["total_tokens"] = sum(usage.values())
        if body.get("stream"):
            asked = body.get("stream_options", {}).get("include_usage")
            return self._stream(reply, head, message, finish, usage if asked else None)
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        return self._send_json(reply, whole)

    def _start(self, reply, headers):
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, reply, value):
        data = json.dumps(value).encode()
        self._start(reply, {"Content-Type": "application/json", "Content-Length": len(data)})
        self.wfile.write(data)

    def _stream(self, reply, head, message, finish, usage):
        def send(**fields):
            chunk = {**head, "object": "chat.completion.chunk", **fields}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        self._start(reply, {"Content-Type": "text/event-stream", "Connection": "close"})
        for count, delta in enumerate(_deltas(message)):
            send(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
            if reply.breaks and count == 1:
                if reply.breaks == "stall":
                    self.server.stopped.wait()
                return
        send(choices=[{"index": 0, "delta": {}, "finish_reason": finish}])
        if usage:
            send(choices=[], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")
