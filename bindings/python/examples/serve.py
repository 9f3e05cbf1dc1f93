"""A web service that runs a PyTorch model through cutask. A request whose client has left is not computed.

POST rows of 64 little-endian float32 to /classify, and get 10 probabilities for each. `--check` tests it.
"""

import argparse
import asyncio
from collections.abc import Callable

import aiohttp
import numpy as np
import torch
from _check import compare, require
from aiohttp import web
from cutask import Data, OverloadedError, Runtime, StreamContext

FEATURES, HIDDEN, CLASSES = 64, 256, 10


class Service:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.passes = runtime, 0
        # On the meta device the model has no memory of its own, and each pass lends it cutask's.
        self.model = torch.nn.Sequential(
            torch.nn.Linear(FEATURES, HIDDEN, device="meta"),
            torch.nn.ReLU(),
            torch.nn.Linear(HIDDEN, CLASSES, device="meta"),
            torch.nn.Softmax(1),
        )
        random = np.random.default_rng(0)
        shapes = {name: tuple(parameter.shape) for name, parameter in self.model.named_parameters()}
        self.weights = {name: Data(random.normal(0, 0.1, shape), "float32") for name, shape in shapes.items()}

    def forward(self, t: StreamContext) -> None:
        rows, out, *weights = t.torch()
        out.copy_(torch.func.functional_call(self.model, dict(zip(self.weights, weights, strict=True)), rows))
        self.passes += 1

    async def classify(self, request: web.Request) -> web.Response:
        body = await request.read()
        if not body or len(body) % (4 * FEATURES):
            raise web.HTTPBadRequest(text=f"send rows of {FEATURES} float32")
        rows = Data(np.frombuffer(body, "<f4").reshape(-1, FEATURES))
        out = Data.unwritten((rows.shape[0], CLASSES), "float32")
        # aiohttp cancels this coroutine when the client leaves, and that cancels the flow.
        with self.runtime.flow().cancel_on_drop() as flow:
            try:
                async with flow.stream(rows.read(), out.overwrite(), *(it.read() for it in self.weights.values())) as t:
                    self.forward(t)
            except OverloadedError as error:
                raise web.HTTPServiceUnavailable(text=str(error)) from error
            return web.json_response((await out.to_numpy()).tolist())


async def until(holds: Callable[[], bool]) -> None:
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.005)


async def check(service: Service, url: str) -> None:
    first, first_bias, second, second_bias = [await it.to_numpy() for it in service.weights.values()]
    inputs = np.random.default_rng(1).normal(size=(32, 3, FEATURES)).astype("<f4")
    scores = np.exp(np.maximum(inputs.astype(float) @ first.T + first_bias, 0) @ second.T + second_bias)
    expected = scores / scores.sum(-1, keepdims=True)

    async with aiohttp.ClientSession() as session:

        async def ask(body: bytes) -> object:
            async with session.post(url, data=body) as response:
                return await response.json() if response.ok else response.status

        answers = await asyncio.gather(*(ask(rows.tobytes()) for rows in inputs))
        compare("32 clients against NumPy", np.array(answers), expected, 1e-5)
        require(await ask(b"odd") == 400, "a broken row is refused")

        # Requests queue behind this guard, as they would behind an update of the weights.
        before = service.passes
        async with service.weights["0.bias"].write():
            staying, *leaving = (asyncio.create_task(ask(rows.tobytes())) for rows in inputs[:9])
            await until(lambda: service.runtime.counters().held >= 9)
            held = service.runtime.counters().held
            for client in leaving:
                client.cancel()
            await until(lambda: service.runtime.counters().held <= held - 8)
        compare("the client that stayed", np.array(await staying), expected[0], 1e-5)
        await service.runtime.fence()
        require(service.passes == before + 1, "nothing ran for the 8 clients that left")


async def main(port: int, checking: bool) -> None:
    async with await Runtime.new() as runtime:
        service, app = Service(runtime), web.Application()
        app.router.add_post("/classify", service.classify)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0 if checking else port).start()
            url = f"http://127.0.0.1:{runner.addresses[0][1]}/classify"
            print(f"serving {url} on {runtime.devices[0]}", flush=True)
            await (check(service, url) if checking else asyncio.Event().wait())
        finally:
            await runner.cleanup()
        print(runtime.report())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    asyncio.run(main(options.port, options.check))
