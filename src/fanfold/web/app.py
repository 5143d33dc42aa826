"""The pages, as a server takes them."""

from fastapi import APIRouter

from fanfold.server.app import Pages
from fanfold.web import signin, views

PAGES = Pages(APIRouter(), views.refusal)
for part in (signin, views):
    PAGES.router.include_router(part.router)
