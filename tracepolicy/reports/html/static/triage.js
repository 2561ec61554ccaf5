// An episode is drawn after its page has loaded, which moves the forms below it. This returns to them after one is sent.

if (location.hash === "#triage") document.getElementById("triage")?.scrollIntoView();
