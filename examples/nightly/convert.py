import json


def check(file):
    with open(file, encoding="utf-8") as text:
        json.load(text)
