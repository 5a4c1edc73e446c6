"""A small web app in which each request picks its language. One model serves them all, at the same time.

python examples/language_app.py HuggingFaceTB/SmolLM2-360M runs/vectors
curl 'localhost:8000/?prompt=The+weather+today&language=es'
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlparse

import langfir
from acros import load_model


def make_server(model_name: str, vectors: str, port: int = 8000) -> ThreadingHTTPServer:
    model, tokenizer = load_model(model_name)

    def answer(query: dict[str, str]) -> tuple[int, dict[str, Any]]:
        try:
            language = query.get("language")
            vector = langfir.SteeringVector.from_pretrained(vectors, language) if language else None
            return 200, {"text": langfir.continue_texts(model, tokenizer, [query.get("prompt", "")[:1000]], vector)[0]}
        except (ValueError, FileNotFoundError) as error:
            return 400, {"error": str(error)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, body = answer(dict(parse_qsl(urlparse(self.path).query)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json; charset=utf-8")
            self.end_headers()
            self.wfile.write(json.dumps(body, ensure_ascii=False).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    make_server(sys.argv[1], sys.argv[2]).serve_forever()
