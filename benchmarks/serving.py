"""`nmt serve` under concurrent clients, each of which sends a sentence and, once it has the answer, the next.

The rates to compare with are those of the loaded model, with no server, before and after: on the whole file, and on as
many sentences at a time as the clients have in flight. The second is the server's limit.

    python -m benchmarks.serving runs/multi30k
"""

import asyncio
import json
import re
import subprocess
import sys
import time
from statistics import fmean, quantiles

import psutil

import nmt
from benchmarks.common import NMT, options, report
from nmt.data.sources.text import read_lines
from nmt.runtime.tuning import loading_for_good

BEAM, MEMORY_READINGS = 4, 10


def main():
    parser = options(__doc__)
    parser.add_argument("model", help="a translator from English to German")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--sentences", type=int, default=1000, help="of Multi30k's dev set; the clients repeat them")
    parser.add_argument("--fast", action="store_true")
    arguments = parser.parse_args()
    lines = list(read_lines(str(arguments.corpora / "multi30k" / "dev.en.gz")))[: arguments.sentences]
    flags = [arguments.model, "--beam", str(BEAM), "--device", arguments.device, *["--fast"] * arguments.fast]

    command = [*NMT, "generate", *flags, "--from", "en", "--to", "de"]
    written = subprocess.run(command, input="\n".join(lines), capture_output=True, encoding="utf-8", check=True)
    expected = written.stdout.splitlines()

    nmt.tune_process()
    with loading_for_good():
        model = nmt.load(arguments.model, device=arguments.device, fast=arguments.fast)
    model.generate(lines[: arguments.clients], "en", "de", beam=BEAM)
    sizes = {"The whole file": len(lines), f"{arguments.clients} sentences at a time": arguments.clients}
    before = {name: batch_rates(model, lines, size) for name, size in sizes.items()}
    load = under_load(flags, lines, arguments.clients, arguments.requests)
    after = {name: batch_rates(model, lines, size) for name, size in sizes.items()}

    rates = {name: list(map(fmean, zip(before[name], after[name], strict=True))) for name in sizes}
    rates[f"nmt serve, {arguments.clients} clients"] = load.rates
    batch_rate = rates["The whole file"][0]
    rows = [
        {"": name, "sentences/s": rate, "share": f"{rate / batch_rate:.0%}", "sentences per CPU second": cpu_rate}
        for name, (rate, cpu_rate) in rates.items()
    ]
    same = sum(text == expected[number % len(lines)] for number, text in load.texts.items())
    percentiles = quantiles(load.latencies, n=100)
    facts = {
        "the command line's text": f"{same:,} of {len(load.texts):,}",
        "median ms": 1000 * percentiles[49],
        "99th percentile ms": 1000 * percentiles[98],
        "clients' CPU ms a request": 1000 * load.client_cpu_seconds / len(load.texts),
        "server MB after each tenth": " ".join(f"{size / 1e6:.0f}" for size in load.memory),
    }
    report(rows, arguments, **facts)


def batch_rates(model, lines, size):
    """Sentences a second, by the clock and by CPU time."""
    started, cpu_started = time.perf_counter(), time.process_time()
    for first in range(0, len(lines), size):
        model.generate(lines[first : first + size], "en", "de", beam=BEAM)
    return len(lines) / (time.perf_counter() - started), len(lines) / (time.process_time() - cpu_started)


def under_load(flags, lines, clients, requests):
    with subprocess.Popen([*NMT, "serve", *flags, "--port", "0"], stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            log = ""
            while not (address := re.search(r"Serving +http://127\.0\.0\.1:(\d+)", log)):
                log += server.stderr.readline() or sys.exit(f"The server did not start:\n{log}")
            process, port = psutil.Process(server.pid), int(address[1])
            asyncio.run(Load(process, port, lines, clients).run(clients))  # to warm up, as the model above was
            return asyncio.run(Load(process, port, lines, requests).run(clients))
        finally:
            server.terminate()


class Load:
    """The clients share the server's cores, so they write ready bytes to plain sockets."""

    def __init__(self, server, port, lines, requests):
        self.server, self.port, self.requests, self.numbers = server, port, requests, iter(range(requests))
        head = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
        bodies = (json.dumps({"q": line, "source": "en", "target": "de"}).encode() for line in lines)
        self.messages = [b"%s%d\r\n\r\n%s" % (head, len(body), body) for body in bodies]
        self.texts, self.latencies, self.memory = {}, [], []

    async def run(self, clients):
        started, cpu_started, own_started = time.perf_counter(), self.server_cpu_seconds(), time.thread_time()
        await asyncio.gather(*(self.client() for _ in range(clients)))
        spent = time.perf_counter() - started, self.server_cpu_seconds() - cpu_started
        self.rates = [self.requests / seconds for seconds in spent]
        self.client_cpu_seconds = time.thread_time() - own_started
        return self

    async def client(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        for number in self.numbers:
            sent = time.perf_counter()
            writer.write(self.messages[number % len(self.messages)])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            self.latencies.append(time.perf_counter() - sent)
            self.texts[number] = json.loads(body)["translatedText"]
            if len(self.texts) % max(self.requests // MEMORY_READINGS, 1) == 0:
                self.memory.append(self.server.memory_info().rss)
        writer.close()

    def server_cpu_seconds(self):
        times = self.server.cpu_times()
        return times.user + times.system


if __name__ == "__main__":
    main()
