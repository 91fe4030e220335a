// The entry. A long thread takes the server a while, so it is asked for before the page's code loads.

import { askEarly } from "./http";

const [view, query] = location.hash.split(/\?(.*)/s);
if (view === "#/thread") {
  askEarly("timeline", { thread: new URLSearchParams(query).get("id") });
  import("./thread/Graph");
}
askEarly("about");
import("./main");
