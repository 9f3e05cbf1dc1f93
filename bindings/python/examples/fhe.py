"""Arithmetic on encrypted bytes, by operators that submit tasks. The cipher is a toy: it adds a key."""

from dataclasses import dataclass

import cutask
import numpy as np
from _check import compare
from cutask import Data, Flow, Kernel, Runtime

add = cutask.map("add(x: [u8], y: [u8]) -> u8", cuda="x + y", host=np.add)
subtract = cutask.map("subtract(x: [u8], y: [u8]) -> u8", cuda="x - y", host=np.subtract)
shift = cutask.map("shift(x: [u8], by: u8) -> u8", cuda="x + by", host=np.add)


@dataclass(frozen=True)
class Encrypted:
    """Bytes to which the key has been added `shifts` times. Its operators never see the key."""

    flow: Flow
    data: Data
    shifts: int

    def __add__(self, other: "Encrypted") -> "Encrypted":
        return self._combine(add, other, self.shifts + other.shifts)

    def __sub__(self, other: "Encrypted") -> "Encrypted":
        return self._combine(subtract, other, self.shifts - other.shifts)

    def _combine(self, operation: Kernel, other: "Encrypted", shifts: int) -> "Encrypted":
        out = self.data.like()
        self.flow.map(operation(self.data, other.data), out)
        return Encrypted(self.flow, out, shifts)


def encrypt(flow: Flow, plain: Data, key: int) -> Encrypted:
    out = plain.like()
    flow.map(shift(plain, key), out)
    return Encrypted(flow, out, 1)


def decrypt(secret: Encrypted, key: int) -> Data:
    out = secret.data.like()
    secret.flow.map(shift(secret.data, -key * secret.shifts % 256), out)
    return out


def main() -> None:
    key = 0xA7
    plain_a, plain_b = np.random.default_rng(0).integers(0, 256, (2, 4096), np.uint8)
    with Runtime() as runtime:
        flow = runtime.flow()
        a, b = encrypt(flow, Data(plain_a), key), encrypt(flow, Data(plain_b), key)
        # The two brackets only read what they share, so they can run side by side.
        result = decrypt((a + b) + (b - a), key)
        compare("against 2b mod 256", result.to_numpy().wait(), 2 * plain_b.astype(int) % 256, 0)
        print(runtime.report())


if __name__ == "__main__":
    main()
