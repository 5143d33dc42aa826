"""The pages, as a server takes them."""

from fastapi import APIRouter

from fanfold.server.app import Pages
from fanfold.web import buttons, downloads, pause_pages, responses, signin, views, workflow_pages

PAGES = Pages(APIRouter(), responses.refusal)
for part in (signin, workflow_pages, views, downloads, buttons, pause_pages):
    PAGES.router.include_router(part.router)
