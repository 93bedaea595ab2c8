// Sends a message without leaving the page, which would reload the console beside it.
for (const form of document.querySelectorAll(".say")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form, event.submitter));
    form.reset();
    const reply = await fetch(form.action, { method: "POST", body }).catch(() => null);
    const box = form.querySelector("input[name=text]");
    if (box && !reply?.ok) box.value ||= body.get("text");
    dispatchEvent(new Event("refresh"));
  });
}
