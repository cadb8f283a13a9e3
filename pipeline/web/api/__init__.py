"""The JSON API. Each route is a thin call of `app.admin` or the client."""

from fastapi import APIRouter

from pipeline.web.api import changes, enqueue, jobs, namespace, queues, schedules

router = APIRouter(prefix="/api", generate_unique_id_function=lambda route: route.name)
for _part in (enqueue, changes, jobs, queues, schedules, namespace):
    router.include_router(_part.router)
