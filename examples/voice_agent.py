"""Gets a mouth for each sentence of a speech synthesiser, over one connection, and is interrupted in the second.

usage: python voice_agent.py [URL]    while `sagittal serve` is running
"""

import asyncio
import sys
from collections.abc import AsyncIterator

import sagittal
from sagittal.live import AsyncClient
from sagittal_models import DEMO_SPEECH

SAMPLES, SAMPLE_RATE = sagittal.read_audio(DEMO_SPEECH)


async def synthesise(start_s: int, stop_s: int) -> AsyncIterator[bytes]:
    """Stands in for a synthesiser: 16-bit PCM in chunks, faster than it is spoken."""
    pcm = (SAMPLES[start_s * SAMPLE_RATE : stop_s * SAMPLE_RATE] * 32767).astype("<i2").tobytes()
    for offset in range(0, len(pcm), 4096):
        await asyncio.sleep(0.01)
        yield pcm[offset : offset + 4096]


async def main(url: str | None = None) -> None:
    client = AsyncClient(url, wait=30)
    async with client.session(SAMPLE_RATE, encoding="s16le", post=["blendshapes"], frame_rate=30) as session:
        for sentence_number, (start_s, stop_s) in enumerate([(0, 2), (2, 5), (5, 6)], 1):
            async for frames in session.utterance(synthesise(start_s, stop_s)):
                for time, jaw in zip(frames.times, frames["jawOpen"]):
                    print(f"sentence {sentence_number}  {time:.2f} s  {'#' * round(40 * jaw)}")
                if sentence_number == 2 and frames.times[-1] > 0.5:  # the listener has begun to talk
                    await session.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
