"""Against a real vision model, at the OpenAI-compatible server whose URL is in FANFOLD_TEST_VISION_URL."""

import os
import struct
import zlib
from pathlib import Path

import pytest
from llm.standin import only

import fanfold

URL = os.environ.get("FANFOLD_TEST_VISION_URL")
QUESTION = "What colour is this image?"
OPTIONS = {"url": URL, "temperature": 0, "max_tokens": 20}

pytestmark = [pytest.mark.skipif(not URL, reason="FANFOLD_TEST_VISION_URL is not set"), pytest.mark.timeout(900)]


def png(*colour):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, pixels = struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0), (b"\0" + bytes(colour) * 64) * 64
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")


def test_a_workflow_shows_it_a_file_and_one_that_is_damaged_fails_alone(for_each):
    Path("a.png").write_bytes(png(255, 0, 0))
    Path("b.png").write_bytes(png(255, 0, 0)[:40])
    whole, cut = for_each({"glob": "*.png"}, {"llm": {"prompt": QUESTION, "attach": "{{ item }}", **OPTIONS}}).results()
    assert ("red" in whole.result["text"].lower(), cut.state) == (True, "failed")


def test_a_function_shows_it_bytes(home):
    run = fanfold.each([1], lambda _: fanfold.llm(QUESTION, attach=png(0, 0, 255), **OPTIONS))
    assert "blue" in only(run).result.lower()
