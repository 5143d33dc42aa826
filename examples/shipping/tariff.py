"""An invented carrier's prices."""

import math
from decimal import Decimal

BASE_PRICE = {"local": Decimal("3.90"), "national": Decimal("5.50"), "overseas": Decimal("14.00")}
PRICE_PER_KG = {"local": Decimal("0.40"), "national": Decimal("0.85"), "overseas": Decimal("3.20")}
HEAVIEST_KG = 30


def quote(parcel):
    weight = float(parcel["weight_kg"])
    if weight > HEAVIEST_KG:
        raise ValueError(f"{weight:g} kg is over the carrier's limit of {HEAVIEST_KG} kg")
    billed_kg = math.ceil(weight)
    zone = parcel["zone"]
    return {"billed_kg": billed_kg, "price": BASE_PRICE[zone] + billed_kg * PRICE_PER_KG[zone]}
