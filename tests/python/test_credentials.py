"""A credential that a function takes from the environment by itself."""

import os
from pathlib import Path

import pytest

import fanfold

KEY = "sk_live_abcdefghijklmnop1234"


def test_it_is_neither_shown_nor_stored_and_may_be_replaced(monkeypatch, capfd):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    charged = []

    @fanfold.step
    def charge(order, key):
        charged.append(order)

    @fanfold.step
    def notify(key):
        print(key)
        if key == KEY:
            raise ValueError(f"bad key {key}")

    def work(order):
        charge(order, key := os.environ["SHOP_API_KEY"])
        notify(key)

    run = fanfold.each([1], work, home="home")
    assert next(run.results()).error == "ValueError: bad key ***"
    assert KEY not in "".join(capfd.readouterr())
    assert [path for path in Path("home").rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []
    with pytest.raises(ValueError, match="bad key"):
        run.debug(0)
    monkeypatch.setenv("SHOP_API_KEY", KEY[::-1])
    assert fanfold.retry(run).state == "success"
    assert charged == [1]


def test_a_step_passes_it_on_and_a_path_is_no_credential(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    monkeypatch.setenv("SHOP_PRIVATE_KEY", path := "/etc/shop/private-key.pem")

    @fanfold.step
    def log_in():
        return os.environ["SHOP_API_KEY"]

    assert fanfold.each([1], lambda _: [log_in() == KEY, path]).values() == [[True, path]]
