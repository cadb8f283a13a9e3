"""Workers, rejections, policies and the doctor."""

from fastapi import APIRouter, Request, Response
from msgspec import to_builtins
from msgspec.structs import asdict

from pipeline.policies import to_toml
from pipeline.policies.sections import ENTRY_LISTS, TABLES
from pipeline.web.backend import TheAdmin, TheBackend, TopicReader
from pipeline.web.pages.rendering import page

PAGE_REJECTIONS = 50

router = APIRouter()


@router.get("/workers")
def list_workers(request: Request, admin: TheAdmin) -> Response:
    return page(request, "workers.html", workers=admin.workers())


@router.get("/rejections")
def list_rejections(
    request: Request,
    admin: TopicReader,
    queue: str = "",
    type: str = "",
    reason: str = "",
    id: str = "",
    cursor: str = "",
) -> Response:
    given = {
        name: value
        for name, value in {"queue": queue, "type": type, "reason": reason, "id": id}.items()
        if value
    }
    rejections = admin.rejected(limit=PAGE_REJECTIONS, cursor=cursor or None, **given)
    return page(request, "rejections.html", rejections=rejections, given=given, cursor=cursor)


@router.get("/doctor")
def diagnose(request: Request, backend: TheBackend) -> Response:
    return page(request, "doctor.html", findings=backend.diagnose())


@router.get("/policies")
def show_policies(request: Request, admin: TopicReader) -> Response:
    policies = admin.policies()
    tables = {name: to_builtins(asdict(getattr(policies, name))) for name in TABLES}
    lists = {name: to_builtins(getattr(policies, name)) for name in ENTRY_LISTS}
    return page(
        request, "policies.html", policies=policies, tables=tables, lists=lists, toml=to_toml(policies)
    )
