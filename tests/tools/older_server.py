"""An MCP server of the 2025 protocol, which asks its question in the middle of a call."""

import json
import sys

calls, names = {}, []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve(id=None, method=None, params=None, result=None, **_):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "older", "version": "1"}}
        send(id=id, result={"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        send(id=id, result={"tools": [{"name": "erase", "inputSchema": {"type": "object"}}]})
    elif method == "tools/call":
        name = params["arguments"]["name"]
        calls[name] = id
        names.append(name)
        # The third call's question waits for the fourth call, so that both are running.
        for each in names[2:] if len(names) == 4 else names[-1:] if len(names) < 3 else ():
            schema = {"type": "object", "properties": {}}
            form = {"message": f"Erase {each}?", "requestedSchema": schema}
            send(id=each, method="elicitation/create", params=form)
    elif result:
        text = f"{id}: {result['action']}, after {len(names)} calls"
        send(id=calls[id], result={"content": [{"type": "text", "text": text}]})
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "no such method"})


if __name__ == "__main__":
    for line in sys.stdin:
        serve(**json.loads(line))
