"""The pages, as a server takes them."""

from fastapi import APIRouter

from fanfold.server.app import Pages
from fanfold.web import buttons, downloads, responses, signin, views, workflow_pages

PAGES = Pages(APIRouter(), responses.refusal)
for part in (signin, workflow_pages, views, downloads, buttons):
    PAGES.router.include_router(part.router)
