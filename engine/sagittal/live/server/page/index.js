export { HeadView } from "./head.js";
export { followStream, listen } from "./microphone.js";
export { Player } from "./player.js";
export { SagittalError, connect, subscribe } from "./sagittal.js";
