// Entry point of the page at /.

import { keepInAddress } from "./sightline-search.js";
import { SignInForm } from "./sign-in.js";

const search = document.querySelector("sightline-search");
const signInForm = new SignInForm("sightline token USER", (token, { sightline: permissions }) => {
  const isAdmin = Array.isArray(permissions) && permissions.includes("admin");
  document.querySelector("#operations").hidden = !isAdmin;
  search.token = token;
  search.focus();
});
search.addEventListener("sightline-unauthorized", (event) => {
  event.preventDefault();
  signInForm.show(event.detail.reason);
});
keepInAddress(search);
