title: CUB-200-2011
credit: Wah, Branson, Welinder, Perona and Belongie, 2011
classes: 200
sizes: {train: 3994, val: 2000, test: 5794}
images:
  layout: files
  get: CUB_200_2011.tgz from https://data.caltech.edu/records/20098
  archives: 'CUB_200_2011\.tgz'
  mark: '\d{3}\.\w+/\w+_\d{4}_\d+\.jpg'
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/CUB200_concepts_gpt-4o_final.json
    sha256: 3f532252f9d61214cab4a8da14d440048d47e7e6e7ee60d76dba9d379b1c3d97
  class_list:
    path: data/classes_name/CUB200_classes.txt
    sha256: 075a90275812d7d8c4737819ae15b4b815df8bd89f9c14111c7541cfb4900f04
  splits:
    train:
      path: dataset/CUB200/splits/class2images_train.p
      sha256: c063a7bfb6d64108ee70f217fb7484eaecaedf3353b33ce2fe3d4aa3e624ce78
    val:
      path: dataset/CUB200/splits/class2images_val.p
      sha256: 3f7fcc37e3d6a1d9414f85f782f65e9abb45c00110359cad65ea908e6a68d799
    test:
      path: dataset/CUB200/splits/class2images_test.p
      sha256: 689668a6459da033f3240d0177248213b11ad6f9e7129f4c3b18bcb7011053df
