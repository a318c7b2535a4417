import { element } from "../list.js";

const rules = "form { flex-direction: column; } li { flex-wrap: wrap; } li span { flex-basis: 100%; }";
document.head.append(element("style", { media: "(max-width: 480px)" }, rules));
