"""A function of three steps for each item. Usage: SCRIPT SOURCE"""

import sys

import fanfold


@fanfold.step
def double(number):
    return number * 2


@fanfold.step
def prefix(name):
    return f"{name}-"


@fanfold.step
def join(text, number):
    return f"{text}{number}"


def label(item):
    return join(prefix(item["name"]), double(item["id"]))


fanfold.each(sys.argv[1], label, save="out.jsonl", progress=False).raise_for_failures()
