"""Handles the jobs that the example producers send."""

from pipeline import App

app = App()


@app.job("send_email", queue="emails")
def send_email(user_id: int) -> str:
    return f"sent to {user_id}"
