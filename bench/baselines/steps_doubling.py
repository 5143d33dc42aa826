"""Doubles each number, as an item or as a step. Usage: SCRIPT items|steps plain|async COUNT"""

import sys

import fanfold

FORM, KIND, COUNT = sys.argv[1], sys.argv[2], int(sys.argv[3])


def double(number):
    return number * 2


async def double_async(number):
    return number * 2


step, async_step = fanfold.step(double), fanfold.step(double_async)


def hundred(first):
    return sum(step(number) for number in range(first, first + 100))


async def hundred_async(first):
    return sum([await async_step(number) for number in range(first, first + 100)])


if FORM == "items":
    run = fanfold.each(range(COUNT), double if KIND == "plain" else double_async, progress=False)
else:
    run = fanfold.each(range(0, COUNT, 100), hundred if KIND == "plain" else hundred_async, progress=False)
print(sum(run.values()))
