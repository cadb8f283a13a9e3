"""Arguments and results keep their types on the way through JSON."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

from pipeline import App
from pipeline.testing import Harness

app = App()


@dataclass
class Line:
    price: Decimal
    quantity: int


@app.job("total")
async def total(lines: list[Line]) -> Decimal:
    return sum((line.price * line.quantity for line in lines), Decimal(0))


async def main() -> None:
    async with Harness(app):
        job = total.prepare([Line(Decimal("19.90"), 2), Line(Decimal("0.10"), 3)])
        print("sent", job.to_json())
        handle = await job.aenqueue()
        result = await handle.aresult()
        print("got", repr(result))
        assert result == Decimal("40.10")


if __name__ == "__main__":
    asyncio.run(main())
