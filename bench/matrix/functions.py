"""The user's code of the Python cells, which Fanfold and the floor both call."""


def label(item):
    return f"{item['name']}-{item['id']}"


async def label_async(item):
    return label(item)


def show(results):
    print("\n".join(results))
