// Applies the chosen theme before the page is first painted. Without a choice, the system's applies.
document.documentElement.dataset.theme = localStorage.getItem("aptl-theme") ?? "";
