import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { client } from "./api";
import { App } from "./App";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/views.css";
import "./styles/thread.css";
import { locale } from "./words";

document.documentElement.lang = locale;
createRoot(document.getElementById("root")!).render(
  <QueryClientProvider client={client}>
    <App />
  </QueryClientProvider>,
);
