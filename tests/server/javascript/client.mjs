// Drives a server with LangGraph's JavaScript client and its React hook. Takes the server's URL.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@langchain/langgraph-sdk";
import { useStream } from "@langchain/langgraph-sdk/react";
import React from "react";
import renderer from "react-test-renderer";

const apiUrl = process.argv[2];
const client = new Client({ apiUrl, apiKey: null });

const { thread_id: thread } = await client.threads.create({ metadata: { from: "js" } });
const parts = [];
const streamMode = ["updates", "values"];
for await (const part of client.runs.stream(thread, "asks", { input: {}, streamMode })) {
  parts.push(part);
}
const run = parts[0].data.run_id;
const again = [];
const rejoining = { lastEventId: parts[1].id, streamMode };
for await (const part of client.runs.joinStream(thread, run, rejoining)) again.push(part);
assert.deepEqual(again, parts.slice(2));
await client.threads.updateState(thread, { values: { log: ["edit"] } });
const result = await client.runs.wait(thread, "asks", { command: { resume: "好" } });
assert.deepEqual(result.log, ["first", "edit", "好", "last"]);
assert.equal((await client.threads.search({ metadata: { from: "js" } }))[0].thread_id, thread);
assert.equal((await client.runs.list(thread)).length, 2);
assert.equal((await client.assistants.search({ graphId: "chat" })).length, 1);
const background = await client.runs.create(thread, "steps", { input: {} });
assert.equal((await client.runs.join(thread, background.run_id)).log.at(-1), "last");
await assert.rejects(client.runs.wait(null, "fails", { input: {} }), /no luck/);
await client.store.putItem(["js"], "key", { n: 1 });
assert.deepEqual((await client.store.getItem(["js"], "key")).value, { n: 1 });
await client.store.deleteItem(["js"], "key");

for (const fetchStateHistory of [false, true]) {
  let stream;
  function Chat() {
    const rendered = useStream({ apiUrl, assistantId: "chat", fetchStateHistory });
    // Like a person, the test acts on the page only once the hook's own effects have run.
    React.useEffect(() => {
      stream = rendered;
    });
    // Reading this while rendering is what subscribes the hook to tokens.
    return String(rendered.messages.length);
  }
  async function until(condition) {
    const deadline = Date.now() + 30_000;
    while (!stream || stream.isLoading || !condition()) {
      assert.ifError(stream?.error);
      assert.ok(Date.now() < deadline, `${condition}: ${JSON.stringify(stream?.values)}`);
      await sleep(10);
    }
  }
  const said = () => stream.messages.map((message) => message.content);
  const page = renderer.create(React.createElement(Chat));
  await until(() => true);
  await stream.submit({ messages: [{ type: "human", content: "世界" }] });
  await until(() => said().length === 2);
  await stream.submit({ messages: [{ type: "human", content: "pay" }] });
  await until(() => stream.interrupt);
  assert.equal(stream.interrupt.value, "Pay?");
  await stream.submit(undefined, { command: { resume: "yes" } });
  await until(() => said().length === 5);
  assert.deepEqual(said(), ["世界", "你好 世界", "pay", "你好 pay", "paid: yes"]);
  page.unmount();
}
console.log("passed");
process.exit(0);
