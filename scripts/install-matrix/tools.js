/** Programs that the checks use but the apps must not have. Each is installed once, when first needed. */
export class Tools {
  #installed = new Map();

  /** `project` makes a fresh folder of the given name. */
  constructor(project) {
    this.project = project;
  }

  /** Resolves to the folder of the package. */
  install(name, version) {
    const spec = `${name}@${version}`;
    const install = async (holder) => {
      holder.write('package.json', { private: true, allowScripts: { [name]: true } });
      await holder.install(spec);
      return holder.path('node_modules', name);
    };
    if (!this.#installed.has(spec)) this.#installed.set(spec, install(this.project(spec)));
    return this.#installed.get(spec);
  }
}
