# Build from the repository's root. For your own image, install pipeline and copy your app in the same way.
FROM python:3.13-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[web,registry]" \
    && useradd --create-home jobs

USER jobs
WORKDIR /home/jobs
COPY compose/tasks.py compose/probe.py ./
ENTRYPOINT ["pipeline"]
