"""Signing in with a token, and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from pipeline.web.access import SESSION_SECONDS, Access
from pipeline.web.pages.rendering import cookie_path, go_back, page

router = APIRouter()


@router.get("/sign-in")
async def show_form(request: Request, back: str = "/") -> Response:
    if request.state.visitor is not None or not request.app.state.access.has_tokens:
        return go_back(request, back)
    return page(request, "sign_in.html", back=back, has_failed=False)


@router.post("/sign-in")
async def sign_in(request: Request, token: Annotated[str, Form()] = "", back: str = "/") -> Response:
    access: Access = request.app.state.access
    if access.owner_of(token.strip()) is None:
        return page(request, "sign_in.html", status=401, back=back, has_failed=True)
    response = go_back(request, back)
    response.set_cookie(
        access.cookie_name,
        access.new_session(token.strip()),
        max_age=SESSION_SECONDS,
        path=cookie_path(request),
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    response = go_back(request, "/sign-in")
    response.delete_cookie(request.app.state.access.cookie_name, path=cookie_path(request))
    return response
