// The entry point: waits for the collection's status, and connects the parts of the page.

import { offerBrowserLabels } from "./browser-labels.js";
import { refreshConceptList } from "./concept-list.js";
import { connectConceptMenu } from "./concept-menu.js";
import { openDialog } from "./dialog.js";
import { $, $$, pickImages } from "./dom.js";
import { connectFileDrop } from "./file-drop.js";
import { openFilterDialog } from "./filter-dialog.js";
import { navigate } from "./route.js";
import { connectShortcuts } from "./shortcuts.js";
import { connectStartScreen } from "./start-screen.js";
import { statusMonitor } from "./status.js";
import { uploadImages } from "./uploads.js";
import { Workspace } from "./workspace.js";

await statusMonitor.start();

const workspace = new Workspace();
workspace.restartView();
connectStartScreen(workspace);
connectConceptMenu(workspace);
connectFileDrop(workspace);
connectShortcuts(workspace.grid);
statusMonitor.addEventListener("update", refreshConceptList);

$("#add-images").onclick = async () => uploadImages(await pickImages());
$("#add-filter").onclick = openFilterDialog;
$("#help").onclick = () => openDialog($("#help-dialog"));
for (const button of $$(".to-start")) button.onclick = () => navigate({});

// Keeps a tile that the keyboard scrolls into view clear of the sticky toolbar, whose height depends on the filter.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--toolbar-height", `${target.offsetHeight}px`);
}).observe($("#toolbar"));

offerBrowserLabels();
