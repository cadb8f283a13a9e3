"""The app that the workers run. Put your own in its place."""

from pipeline import App

app = App()


@app.job("greet")
def greet(name: str) -> str:
    return f"Hello, {name}!"
